"""Tables of points as people, scanners and spreadsheets save them."""

import csv
import dataclasses
import re

import numpy as np

# How far down the first row of points may be, and how many rows decide what a column is.
LOOKAHEAD = 200
NUMBER = re.compile(r"[-+−]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
# These would pass for comments, and their rows would vanish.
SPREADSHEET_ERROR = r"#(DIV/0!|N/A|NAME\?|[A-Z]+!|##+(?=[,;\t]-?\d))"
SURVEY_NAMES = {"easting": "x", "east": "x", "northing": "y", "north": "y", "elevation": "z"}
INDEX_NAMES = ("", "id", "index", "idx", "no", "nr", "n", "point", "pointid", "unnamed")


@dataclasses.dataclass(frozen=True)
class _Layout:
    """Where the points are. `separator` is None for white space."""

    first_row: int
    separator: str | None
    width: int
    columns: list[int]


def parse_table(text: str) -> np.ndarray:
    """The xyz columns `(N, 3)`. Where a file is ambiguous, the error says why."""
    check_text(text)
    lines = text.splitlines()
    layout = _find_layout(lines[:LOOKAHEAD])
    try:
        table = np.loadtxt(lines[layout.first_row :], delimiter=layout.separator, ndmin=2)
        points = table[:, layout.columns]
    except ValueError:
        points = _parse_untidy(lines, layout)
    above = [line.strip(" \t,;") for line in lines[: layout.first_row]]
    counts = [int(line) for line in above if line.isdecimal()]
    if counts and counts[-1] > len(points):
        raise ValueError(
            f"a line at its top announces {counts[-1]} points, and it has {len(points)}"
        )
    return points


def check_text(text: str) -> None:
    """Refuses what would otherwise be misread in silence."""
    if "\0" in text[:1000]:
        raise ValueError("it is binary or UTF-16: save it as UTF-8 text")
    if "#" in text and (failed := re.search(SPREADSHEET_ERROR, text)):
        line = text.count("\n", 0, failed.start()) + 1
        raise ValueError(f"line {line} holds the spreadsheet error {failed[0]}")


def _cells(line: str, separator: str | None) -> list[str]:
    """The line's cells, without a comment and without empty ones at the end."""
    line = line.partition("#")[0]
    if separator is None:
        return line.replace('"', "").split()
    parts = next(csv.reader([line], delimiter=separator)) if '"' in line else line.split(separator)
    cells = [cell.strip() for cell in parts]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _numeric(cells: list[str]) -> list[int]:
    return [index for index, cell in enumerate(cells) if NUMBER.fullmatch(cell)]


def _find_layout(lines: list[str]) -> _Layout:
    for number, line in enumerate(lines):
        # Commas come last, since they may be decimal commas between other separators.
        for separator in (";", "|", "\t", None, ","):
            cells = _cells(line, separator)
            numeric = _numeric(cells)
            is_list = separator is None and any(cell.endswith(",") for cell in cells)
            if (
                len(numeric) >= 3
                and not is_list
                and not _is_heading(cells, separator, lines[number:])
            ):
                rows = [row for rest in lines[number:] if (row := _cells(rest, separator))]
                header = _header(lines[:number], separator, len(cells))
                return _Layout(number, separator, len(cells), _xyz_columns(header, rows))
    raise ValueError("it has no row with three plain numbers, such as 1.5 -2 3e4")


def _is_heading(cells: list[str], separator: str | None, lines: list[str]) -> bool:
    """Whether a line with three numbers is a title, or the column numbers that pandas writes."""
    below = next((row for line in lines[1:] if (row := _cells(line, separator))), cells)
    is_title = not NUMBER.fullmatch(cells[0]) and _numeric(below) != _numeric(cells)
    return is_title or _numbers_columns(cells)


def _numbers_columns(cells: list[str]) -> bool:
    return cells == ["", *map(str, range(len(cells) - 1))]


def _is_damaged_point(cells: list[str], width: int) -> bool:
    """Whether a line above the first good row is more likely a bad row than a title."""
    numbers = [cells[index] for index in _numeric(cells)]
    if len(numbers) < 2 or _numbers_columns(cells):
        return False
    fractions = sum("." in number or "," in number for number in numbers)
    return len(cells) == width or len(numbers) == len(cells) < width or fractions >= 2


def _header(above: list[str], separator: str | None, width: int) -> list[str] | None:
    """The names of the columns, if a line above the points gives them."""
    unknown = None
    for number, line in reversed(list(enumerate(above, 1))):
        if _is_damaged_point(_cells(line, separator), width):
            raise ValueError(f"line {number} ({line!r}) looks like a point with a bad value")
        # Units go first, as in "X (m)", and the marks that make a header a comment.
        bare = re.sub(r"\s*(\(.*?\)|\[.*?\])|^\s*(#|//|%)+", "", line)
        for cells in (_cells(bare, separator), re.split(r"[\s,;]+", bare.strip())):
            names = [_column_name(cell) for cell in cells]
            if set("xyz") <= set(names):
                return names
        if separator and not unknown and len(cells := _cells(bare, separator)) == width:
            unknown = [_column_name(cell) for cell in cells]
    return unknown


def _column_name(cell: str) -> str:
    name = re.sub(r"[^a-z]", "", cell.lower())
    axis = re.fullmatch(r"(?:p|pos|position|point|coord)?([xyz])(?:m|mm|cm|pos|coord\w*)?", name)
    return axis[1] if axis else SURVEY_NAMES.get(name, name)


def _xyz_columns(header: list[str] | None, rows: list[list[str]]) -> list[int]:
    if header and set("xyz") <= set(header):
        return _named_columns(header, rows)
    numeric = _numeric(rows[0])
    if header and len(numeric) > 3:
        if len(numeric) > 4 or header[0] not in INDEX_NAMES:
            raise ValueError("its header does not say which columns are x, y and z")
        return numeric[1:]
    if len(rows[0]) == 6 and any(re.fullmatch(r"0\d+", cell) for row in rows for cell in row[1::2]):
        raise ValueError("commas seem to mark both decimals and columns: save it with semicolons")
    if rows[0] == ["0", "1", "2"] and str(rows[1:3]).count(".") == 6:
        raise ValueError("its first row, 0 1 2, may be a header or a point: add the header x y z")
    return numeric[1:4] if len(numeric) > 3 and _has_index(rows) else numeric[:3]


def _named_columns(header: list[str], rows: list[list[str]]) -> list[int]:
    if any(header.count(axis) > 1 for axis in "xyz"):
        raise ValueError("its header names x, y or z twice")
    width, columns = len(rows[0]), [header.index(axis) for axis in "xyz"]
    if len(header) == width:
        return columns
    if width == 3:  # The names are part of a title.
        return [sorted(columns).index(column) for column in columns]
    if len(header) == width - 1 and (0 not in _numeric(rows[0]) or _has_index(rows)):
        return [column + 1 for column in columns]  # R names no column for its row names.
    # Whole numbers in twice the columns would be decimal commas between commas.
    if max(columns) == 2 and (len(header) > width or "." in str(rows)) and not _has_index(rows):
        return columns
    raise ValueError(f"its header names {len(header)} columns, but its rows have {width}")


def _has_index(rows: list[list[str]]) -> bool:
    """Whether the first column counts the rows."""
    if len(rows) < 2 or not all(row[0].isdecimal() for row in rows):
        return False
    values = np.array([row[0] for row in rows], float)
    if values[0] <= 1 and (np.diff(values) == 1).all():
        return True
    if len(np.unique(values)) == len(values) > 2 and (
        np.all(np.diff(values) > 0) or "." in str(rows)
    ):
        raise ValueError("its first column may be point numbers or x: add a header with x, y and z")
    return False


def _parse_untidy(lines: list[str], layout: _Layout) -> np.ndarray:
    """Row by row, for decimal commas, quotes, text columns and empty rows, or to name a fault."""
    values: list[str] = []
    last = max(layout.columns)
    for number, line in enumerate(lines[layout.first_row :], layout.first_row + 1):
        if not (cells := _cells(line, layout.separator)):
            continue
        # Only white space hides a missing cell. After other separators, later ones may be empty.
        fits = len(cells) == layout.width or (layout.separator and len(cells) > last)
        if layout.separator == "," and len(cells) > layout.width:
            fits = not _numeric(cells[layout.width :])
        if not fits:
            raise ValueError(f"line {number} ({line[:60]!r}) does not have {layout.width} columns")
        for column in layout.columns:
            if not NUMBER.fullmatch(cells[column]):
                raise ValueError(f"line {number} has {cells[column]!r} where a number must be")
            values.append(cells[column])
    numbers = " ".join(values)
    if "," in numbers and "." in numbers:
        raise ValueError("its numbers hold both commas and points, so either may mark thousands")
    return np.array(numbers.replace(",", ".").replace("−", "-").split(), float).reshape(-1, 3)

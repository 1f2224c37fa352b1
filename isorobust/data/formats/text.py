"""Tables of points as people, scanners and spreadsheets save them."""

import csv
import dataclasses
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from isorobust.data.formats.content import read_text
from isorobust.data.formats.shape import Shape, normal_columns

# How far down the first row of points may be, and how many rows decide what a column is.
LOOKAHEAD = 200
NUMBER = re.compile(r"[-+−]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
# These would pass for comments, and their rows would vanish.
SPREADSHEET_ERROR = r"#(DIV/0!|N/A|NAME\?|[A-Z]+!|##+(?=[,;\t]-?\d))"
SURVEY_NAMES = {"easting": "x", "east": "x", "northing": "y", "north": "y", "elevation": "z"}
INDEX_NAMES = ("", "id", "index", "idx", "no", "nr", "n", "point", "pointid", "unnamed")

# Gives the chosen columns of all rows.
ColumnReader = Callable[[list[int]], np.ndarray]


@dataclasses.dataclass(frozen=True)
class _Layout:
    """Where the points are. `separator` is None for white space."""

    first_row: int
    separator: str | None
    header: list[str] | None
    first_rows: list[list[str]]


def read_table(path: Path) -> Shape:
    """The points, and any normals. Where a file is ambiguous, the error says why."""
    text = read_text(path)
    check_cells(text)
    if re.match(r"\s*ncols\s+\d+\s+nrows\s", text, re.IGNORECASE):
        raise ValueError("it is an Esri grid of heights, not a table of points: export it as XYZ")
    lines = text.splitlines()
    layout = _find_layout(lines[:LOOKAHEAD])
    _check_counts(lines, layout)
    table = _parse_tidy(lines[layout.first_row :], layout)

    def read(required: list[int], optional: Sequence[int] = ()) -> np.ndarray:
        if table is None:
            return _parse_untidy(lines, layout, required, optional)
        return table.take([*required, *optional], axis=1)

    xyz = _xyz_columns(layout.header, layout.first_rows, read)
    normals = _normal_columns(layout, xyz)
    values = read(xyz, normals)
    return Shape(values[:, :3], normals=values[:, 3:] if normals else None)


def _check_counts(lines: list[str], layout: _Layout) -> None:
    """Holds a PTS file's scans to the count above each, and blanks the counts between them."""
    top = [row for row in range(layout.first_row) if _is_count(lines[row])][-1:]
    if not top:
        return
    rows = range(layout.first_row, len(lines))
    is_one_scan = len(rows) == int(lines[top[0]].strip(" \t,;"))
    inner = [] if is_one_scan else [row for row in rows if _is_count(lines[row])]
    for row, end in zip(top + inner, [*inner, len(lines)], strict=True):
        announced = int(lines[row].strip(" \t,;"))
        held = len(list(filter(str.strip, lines[max(row + 1, layout.first_row) : end])))
        # A lone number at the top may be a title, such as a year, and so too small for a count.
        if announced > held or (inner and announced < held):
            raise ValueError(f"line {row + 1} announces {announced} points, and {held} follow it")
        lines[row] = ""


def _is_count(line: str) -> bool:
    return line.strip(" \t,;").isdecimal()


def check_cells(text: str) -> None:
    """Refuses what would otherwise be misread in silence."""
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
                rows = [_cells(rest, separator) for rest in lines[number:] if not _is_count(rest)]
                header = _header(lines[:number], separator, len(cells))
                return _Layout(number, separator, header, list(filter(None, rows)))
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
    if normal := re.fullmatch(r"(?:n|norm|normals?)([xyz])|([xyz])norm(?:al)?", name):
        return f"n{normal[1] or normal[2]}"
    axis = re.fullmatch(r"(?:p|pos|position|point|coord)?([xyz])(?:m|mm|cm|pos|coord\w*)?", name)
    return axis[1] if axis else SURVEY_NAMES.get(name, name)


def _xyz_columns(header: list[str] | None, rows: list[list[str]], read: ColumnReader) -> list[int]:
    if header and set("xyz") <= set(header):
        return _named_columns(header, rows, read)
    numeric = _numeric(rows[0])
    if header and len(numeric) > 3:
        if len(numeric) > 4 or header[0] not in INDEX_NAMES:
            raise ValueError("its header does not say which columns are x, y and z")
        return numeric[1:]
    if len(rows[0]) == 6 and any(re.fullmatch(r"0\d+", cell) for row in rows for cell in row[1::2]):
        raise ValueError("commas seem to mark both decimals and columns: save it with semicolons")
    if rows[0] == ["0", "1", "2"] and str(rows[1:3]).count(".") == 6:
        raise ValueError("its first row, 0 1 2, may be a header or a point: add the header x y z")
    return numeric[1:4] if len(numeric) > 3 and _has_index(rows, read) else numeric[:3]


def _named_columns(header: list[str], rows: list[list[str]], read: ColumnReader) -> list[int]:
    if any(header.count(axis) > 1 for axis in "xyz"):
        raise ValueError("its header names x, y or z twice")
    width, columns = len(rows[0]), [header.index(axis) for axis in "xyz"]
    if len(header) == width:
        return columns
    if width == 3:  # The names are part of a title.
        return [sorted(columns).index(column) for column in columns]
    if len(header) == width - 1 and (0 not in _numeric(rows[0]) or _has_index(rows, read)):
        return [column + 1 for column in columns]  # R names no column for its row names.
    # Whole numbers in twice the columns would be decimal commas between commas.
    if (
        max(columns) == 2
        and (len(header) > width or "." in str(rows))
        and not _has_index(rows, read)
    ):
        return columns
    raise ValueError(f"its header names {len(header)} columns, but its rows have {width}")


def _has_index(rows: list[list[str]], read: ColumnReader) -> bool:
    """Whether the first column counts the rows."""
    if len(rows) < 2 or not all(row[0].isdecimal() for row in rows):
        return False
    values = np.array([row[0] for row in rows], float)
    counted = _counted_rows(values)
    if counted == len(values):
        values = read([0])[:, 0]
        counted = _counted_rows(values)
    if counted == len(values) and values[0] <= 1:
        return True
    repeats = len(np.unique(values)) < len(values)
    # Along a raster's first line x counts while y stays, and the next line repeats the same x.
    if repeats and len({tuple(row[1:2]) for row in rows[:counted]}) == 1:
        return False
    may_restart = counted > 4 and counted < len(values)
    is_distinct = not repeats and len(values) > 2
    if may_restart or (is_distinct and (np.all(np.diff(values) > 0) or "." in str(rows))):
        raise ValueError("its first column may be point numbers or x: add a header with x, y and z")
    return False


def _counted_rows(values: np.ndarray) -> int:
    """How many values at the start go up by one each."""
    return 1 + int(np.append(np.diff(values) == 1, False).argmin())


def _normal_columns(layout: _Layout, xyz: list[int]) -> list[int]:
    """Those that the header names, or without names those of unit length."""
    header, rows = layout.header or [], layout.first_rows
    width = len(rows[0])
    if set("xyz") <= set(header):
        shift = xyz[0] - header.index("x")
        if {"nx", "ny", "nz"} <= set(header):
            columns = [header.index(f"n{axis}") + shift for axis in "xyz"]
            return columns if min(columns) >= 0 and max(columns) < width else []
        if len(header) + shift >= width:
            return []
    further = [column for column in _numeric(rows[0]) if column > max(xyz)]
    if len(further) < 3:
        return []
    some = rows[:: 1 + len(rows) // 25]
    found = normal_columns(_to_floats([_optional(row, further) for row in some], len(some)))
    return further[found] if found else []


def _optional(cells: list[str], columns: Sequence[int]) -> str:
    """The cells of these columns as one text, with NaN for any that is no number."""
    chosen = (cells[column] if column < len(cells) else "" for column in columns)
    return " ".join(cell if NUMBER.fullmatch(cell) else "nan" for cell in chosen)


def _to_floats(texts: list[str], row_count: int) -> np.ndarray:
    words = " ".join(texts).replace(",", ".").replace("−", "-").split()
    return np.array(words, float).reshape(row_count, -1)


def _parse_tidy(lines: list[str], layout: _Layout) -> np.ndarray | None:
    """All the columns at once, or None unless every row is the same number of plain numbers."""
    has_decimal_commas = layout.separator != "," and "," in "".join(layout.first_rows[0])
    if has_decimal_commas and "." not in (text := "\n".join(lines)):
        lines = text.replace(",", ".").split("\n")
    try:
        return np.loadtxt(lines, delimiter=layout.separator, ndmin=2)
    except ValueError:
        return None


def _parse_untidy(
    lines: list[str], layout: _Layout, required: list[int], optional: Sequence[int]
) -> np.ndarray:
    """Row by row, for decimal commas, quotes, text columns and empty rows, or to name a fault."""
    values: list[str] = []
    extras: list[str] = []
    width, last = len(layout.first_rows[0]), max(required)
    for number, line in enumerate(lines[layout.first_row :], layout.first_row + 1):
        if not (cells := _cells(line, layout.separator)):
            continue
        # Only white space hides a missing cell. After other separators, later ones may be empty.
        fits = len(cells) == width or (layout.separator and len(cells) > last)
        if layout.separator == "," and len(cells) > width:
            fits = not _numeric(cells[width:])
        if not fits:
            raise ValueError(f"line {number} ({line[:60]!r}) does not have {width} columns")
        for column in required:
            if not NUMBER.fullmatch(cells[column]):
                raise ValueError(f"line {number} has {cells[column]!r} where a number must be")
            values.append(cells[column])
        if optional:
            extras.append(_optional(cells, optional))
    numbers = " ".join(values)
    if "," in numbers and "." in numbers:
        raise ValueError("its numbers hold both commas and points, so either may mark thousands")
    count = len(values) // len(required)
    return np.hstack([_to_floats([numbers], count), _to_floats(extras, count)])

"""Tables of points as people, scanners and spreadsheets save them."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from isorobust.data.formats.cells import (
    NUMBER,
    check_cells,
    numbers_or_nan,
    numeric_cells,
    split_cells,
    to_floats,
)
from isorobust.data.formats.content import read_text
from isorobust.data.formats.shape import Shape
from isorobust.data.formats.table_columns import column_name, find_normals, find_xyz

# How far down the first row of points may be, and how many rows decide what a column is.
LOOKAHEAD = 200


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

    xyz = find_xyz(layout.header, layout.first_rows, read)
    normals = find_normals(layout.header, layout.first_rows, xyz)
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


def _find_layout(lines: list[str]) -> _Layout:
    for number, line in enumerate(lines):
        # Commas come last, since they may be decimal commas between other separators.
        for separator in (";", "|", "\t", None, ","):
            cells = split_cells(line, separator)
            numeric = numeric_cells(cells)
            is_list = separator is None and any(cell.endswith(",") for cell in cells)
            if (
                len(numeric) >= 3
                and not is_list
                and not _is_heading(cells, separator, lines[number:])
            ):
                below = [rest for rest in lines[number:] if not _is_count(rest)]
                rows = [row for rest in below if (row := split_cells(rest, separator))]
                header = _header(lines[:number], separator, len(cells))
                return _Layout(number, separator, header, rows)
    raise ValueError("it has no row with three plain numbers, such as 1.5 -2 3e4")


def _is_heading(cells: list[str], separator: str | None, lines: list[str]) -> bool:
    """Whether a line with three numbers is a title, or the column numbers that pandas writes."""
    below = next((row for line in lines[1:] if (row := split_cells(line, separator))), cells)
    is_title = not NUMBER.fullmatch(cells[0]) and numeric_cells(below) != numeric_cells(cells)
    return is_title or _numbers_columns(cells)


def _numbers_columns(cells: list[str]) -> bool:
    return cells == ["", *map(str, range(len(cells) - 1))]


def _is_damaged_point(cells: list[str], width: int) -> bool:
    """Whether a line above the first good row is more likely a bad row than a title."""
    numbers = [cells[index] for index in numeric_cells(cells)]
    if len(numbers) < 2 or _numbers_columns(cells):
        return False
    fractions = sum("." in number or "," in number for number in numbers)
    return len(cells) == width or len(numbers) == len(cells) < width or fractions >= 2


def _header(above: list[str], separator: str | None, width: int) -> list[str] | None:
    """The names of the columns, if a line above the points gives them."""
    unknown = None
    for number, line in reversed(list(enumerate(above, 1))):
        if _is_damaged_point(split_cells(line, separator), width):
            raise ValueError(f"line {number} ({line!r}) looks like a point with a bad value")
        # Units go first, as in "X (m)", and the marks that make a header a comment.
        bare = re.sub(r"\s*(\(.*?\)|\[.*?\])|^\s*(#|//|%)+", "", line)
        for cells in (split_cells(bare, separator), re.split(r"[\s,;]+", bare.strip())):
            names = [column_name(cell) for cell in cells]
            if set("xyz") <= set(names):
                return names
        if separator and not unknown and len(cells := split_cells(bare, separator)) == width:
            unknown = [column_name(cell) for cell in cells]
    return unknown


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
    """Row by row, for quotes, text columns and empty rows, or to name a fault."""
    values: list[str] = []
    extras: list[str] = []
    width, last = len(layout.first_rows[0]), max(required)
    for number, line in enumerate(lines[layout.first_row :], layout.first_row + 1):
        if not (cells := split_cells(line, layout.separator)):
            continue
        # Only white space hides a missing cell. After other separators, later ones may be empty.
        fits = len(cells) == width or (layout.separator and len(cells) > last)
        if layout.separator == "," and len(cells) > width:
            fits = not numeric_cells(cells[width:])
        if not fits:
            raise ValueError(f"line {number} ({line[:60]!r}) does not have {width} columns")
        for column in required:
            if not NUMBER.fullmatch(cells[column]):
                raise ValueError(f"line {number} has {cells[column]!r} where a number must be")
            values.append(cells[column])
        if optional:
            extras.append(numbers_or_nan(cells, optional))
    numbers = " ".join(values)
    if "," in numbers and "." in numbers:
        raise ValueError("its numbers hold both commas and points, so either may mark thousands")
    count = len(values) // len(required)
    return np.hstack([to_floats([numbers], count), to_floats(extras, count)])

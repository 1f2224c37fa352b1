"""Which columns of a table are x, y and z, and which are normals."""

import re
from collections.abc import Callable

import numpy as np

from isorobust.data.formats.cells import NUMBER, numbers_or_nan, numeric_cells, to_floats
from isorobust.data.formats.shape import normal_columns

# So few rows may count up by chance.
FEW_ROWS = 4
SURVEY_NAMES = {"easting": "x", "east": "x", "northing": "y", "north": "y", "elevation": "z"}
INDEX_NAMES = ("", "id", "index", "idx", "no", "nr", "n", "point", "pointid", "unnamed")

# Gives the chosen columns of all rows.
ColumnReader = Callable[[list[int]], np.ndarray]


def column_name(cell: str) -> str:
    """In lower case, with any usual name of a coordinate as x, y or z, and of a normal as nx."""
    name = re.sub(r"[^a-z]", "", cell.lower())
    if normal := re.fullmatch(r"(?:n|norm|normals?)([xyz])|([xyz])norm(?:al)?", name):
        return f"n{normal[1] or normal[2]}"
    axis = re.fullmatch(r"(?:p|pos|position|point|coord)?([xyz])(?:m|mm|cm|pos|coord\w*)?", name)
    return axis[1] if axis else SURVEY_NAMES.get(name, name)


def find_xyz(header: list[str] | None, rows: list[list[str]], read: ColumnReader) -> list[int]:
    """By their names, or else the first three that hold numbers, after any that counts the rows."""
    if header and set("xyz") <= set(header):
        return _named_columns(header, rows, read)
    numeric = _numeric_columns(rows)
    if header and len(numeric) > 3:
        if len(numeric) > 4 or header[0] not in INDEX_NAMES:
            raise ValueError("its header does not say which columns are x, y and z")
        return numeric[1:]
    if len(rows[0]) == 6 and any(re.fullmatch(r"0\d+", cell) for row in rows for cell in row[1::2]):
        raise ValueError("commas seem to mark both decimals and columns: save it with semicolons")
    if rows[0] == ["0", "1", "2"] and str(rows[1:3]).count(".") == 6:
        raise ValueError("its first row, 0 1 2, may be a header or a point: add the header x y z")
    return numeric[1:4] if len(numeric) > 3 and _has_index(rows, read) else numeric[:3]


def find_normals(header: list[str] | None, rows: list[list[str]], xyz: list[int]) -> list[int]:
    """Those that the header names, or without names those of unit length."""
    header, width = header or [], len(rows[0])
    if set("xyz") <= set(header):
        shift = xyz[0] - header.index("x")
        if {"nx", "ny", "nz"} <= set(header):
            columns = [header.index(f"n{axis}") + shift for axis in "xyz"]
            return columns if min(columns) >= 0 and max(columns) < width else []
        if len(header) + shift >= width:
            return []
    further = [column for column in _numeric_columns(rows) if column > max(xyz)]
    if len(further) < 3:
        return []
    some = rows[:: 1 + len(rows) // 25]
    found = normal_columns(to_floats([numbers_or_nan(row, further) for row in some], len(some)))
    return further[found] if found else []


def _numeric_columns(rows: list[list[str]]) -> list[int]:
    """Also those with a bad value in the first row, for which the next must not be taken."""

    def is_mostly_numbers(column: int) -> bool:
        cells = [row[column] for row in rows if column < len(row)]
        return 2 * len(numeric_cells(cells)) >= len(rows)

    first = numeric_cells(rows[0])
    return [index for index in range(len(rows[0])) if index in first or is_mostly_numbers(index)]


def _named_columns(header: list[str], rows: list[list[str]], read: ColumnReader) -> list[int]:
    if any(header.count(axis) > 1 for axis in "xyz"):
        raise ValueError("its header names x, y or z twice")
    width, columns = len(rows[0]), [header.index(axis) for axis in "xyz"]
    if len(header) == width:
        return columns
    if width == 3:  # The names are part of a title.
        return [sorted(columns).index(column) for column in columns]
    if len(header) == width - 1 and (0 not in numeric_cells(rows[0]) or _has_index(rows, read)):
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
    is_whole = all(row[0].isdecimal() for row in rows)
    if len(rows) < 2 or not (is_whole or all(NUMBER.fullmatch(row[0]) for row in rows)):
        return False
    values = to_floats([row[0] for row in rows], len(rows))[:, 0]
    counted = _counted_rows(values)
    if counted == len(values):
        values = read([0])[:, 0]
        counted = _counted_rows(values)
    counts_all = counted == len(values) and values[0] <= 1
    ambiguous = ValueError(
        "its first column may be point numbers or x: add a header with x, y and z"
    )
    if not is_whole:  # Written as 0.0, 1.0, 2.0, they may as well be steps along a line.
        if counts_all and counted > FEW_ROWS:
            raise ambiguous
        return False
    if counts_all:
        return True
    repeats = len(np.unique(values)) < len(values)
    # Along a raster's first line x counts while y stays, and the next line repeats the same x.
    if repeats and len({tuple(row[1:2]) for row in rows[:counted]}) == 1:
        return False
    may_restart = FEW_ROWS < counted < len(values)
    is_distinct = not repeats and len(values) > 2
    if may_restart or (is_distinct and (np.all(np.diff(values) > 0) or "." in str(rows))):
        raise ambiguous
    return False


def _counted_rows(values: np.ndarray) -> int:
    """How many values at the start go up by one each."""
    return 1 + int(np.append(np.diff(values) == 1, False).argmin())

"""The cells of a table in text, and the numbers that people write in them."""

import csv
import re
from collections.abc import Sequence

import numpy as np

NUMBER = re.compile(r"[-+−]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
# These would pass for comments, and their rows would vanish.
SPREADSHEET_ERROR = r"#(DIV/0!|N/A|NAME\?|[A-Z]+!|##+(?=[,;\t]-?\d))"


def check_cells(text: str) -> None:
    """Refuses what would otherwise be misread in silence."""
    if "#" in text and (failed := re.search(SPREADSHEET_ERROR, text)):
        line = text.count("\n", 0, failed.start()) + 1
        raise ValueError(f"line {line} holds the spreadsheet error {failed[0]}")


def split_cells(line: str, separator: str | None) -> list[str]:
    """The line's cells, without a comment and without empty ones at the end."""
    line = line.partition("#")[0]
    if separator is None:
        return line.replace('"', "").rstrip(",; \t").split()
    parts = next(csv.reader([line], delimiter=separator)) if '"' in line else line.split(separator)
    cells = [cell.strip() for cell in parts]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def numeric_cells(cells: list[str]) -> list[int]:
    return [index for index, cell in enumerate(cells) if NUMBER.fullmatch(cell)]


def numbers_or_nan(cells: list[str], columns: Sequence[int]) -> str:
    """The cells of these columns as one text, with NaN for any that is no number."""
    chosen = (cells[column] if column < len(cells) else "" for column in columns)
    return " ".join(cell if NUMBER.fullmatch(cell) else "nan" for cell in chosen)


def to_floats(texts: list[str], row_count: int) -> np.ndarray:
    words = " ".join(texts).replace(",", ".").replace("−", "-").split()
    return np.array(words, float).reshape(row_count, -1)

"""Lists of eigenvalues as people and spreadsheets save them."""

import re

import numpy as np

from isorobust.data.formats.text import NUMBER, check_text


def parse_spectrum(text: str) -> np.ndarray:
    """One column, perhaps beside row numbers and below a title, or else one row."""
    check_text(text)
    text = re.sub(r"\A[,;\t]0\r?\n", "\n", text)  # The header that pandas gives a bare column.
    lines = [re.sub(r"#.*|[\"\[\]]", "", line).strip(" \t,;|") for line in text.splitlines()]
    # Commas mark decimals only in a file whose numbers have no points.
    has_points = any(re.fullmatch(r"[^a-df-z]*\.\d[^a-df-z]*", line.lower()) for line in lines)
    separators = r"[\s;|,]+" if has_points else r",?[\s;|]+"
    rows: list[list[float]] = []
    for number, line in enumerate(lines, 1):
        cells = re.split(separators, line)
        if all(map(NUMBER.fullmatch, cells)):
            rows.append([float(cell.replace(",", ".").replace("−", "-")) for cell in cells])
        elif line and (rows or re.fullmatch(r"[-+\d.,]+\w?", line)):
            raise ValueError(f"line {number} ({line[:60]!r}) is not plain numbers")
    if not rows:
        raise ValueError("it holds no numbers")
    if len(rows) == 1:
        return np.array(rows[0])
    widths, firsts = set(map(len, rows)), np.array([row[0] for row in rows])
    if widths == {1} or (widths == {2} and firsts[0] in (0, 1) and (np.diff(firsts) == 1).all()):
        return np.array([row[-1] for row in rows])
    raise ValueError("it must hold one column of eigenvalues, alone or after their row numbers")

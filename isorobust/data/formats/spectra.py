"""Lists of eigenvalues as people and spreadsheets save them."""

import re

import numpy as np

from isorobust.data.formats.cells import NUMBER, check_cells

REMARK = r"(?<=\d)[,;\t|] ?\"?(?!nan|inf|n/a)[A-Za-z].{0,200}$"


def parse_spectrum(text: str) -> np.ndarray:
    """One column, perhaps beside row numbers and below a title, or else one row."""
    check_cells(text)
    text = re.sub(r"\A[,;\t]0\r?\n", "\n", text)  # The header that pandas gives a bare column.
    has_words = re.search("[a-df-z]", text.lower())
    # A last column of remarks shows in rows that end in a word, one after another.
    if re.search(f"{REMARK}\n.{{0,200}}{REMARK}", text, re.MULTILINE):
        text = re.sub(REMARK, "", text, flags=re.MULTILINE)
    lines = [re.sub(r"#.*|[\"\[\]]", "", line).strip(" \t,;|") for line in text.splitlines()]
    # Commas mark decimals only in a file whose numbers have no points.
    has_points = any(re.fullmatch(r"[^a-df-z]*\.\d[^a-df-z]*", line.lower()) for line in lines)
    separators = r"[\s;|,]+" if has_points else r",?[\s;|]+"
    rows: list[list[float]] = []
    for number, line in enumerate(lines, 1):
        cells = re.split(separators, line)
        if all(map(NUMBER.fullmatch, cells)):
            if rows and len(cells) != len(rows[0]):
                raise ValueError(
                    f"it must hold one column of eigenvalues, and line {number} ({line[:60]!r}) "
                    f"has {len(cells)} numbers after rows of {len(rows[0])}"
                )
            rows.append([float(cell.replace(",", ".").replace("−", "-")) for cell in cells])
        elif line and (rows or re.fullmatch(r"(?i)[-+\d.,]+\w?|n/?a", line)):
            raise ValueError(f"line {number} ({line[:60]!r}) is not plain numbers")
    if not rows:
        raise ValueError("it has no line that is all numbers")
    if len(rows) == 1:
        return np.array(rows[0])
    columns = np.array(rows).T
    counts = np.isin(columns[:, 0], (0, 1)) & (np.diff(columns) == 1).all(axis=1)
    if counts.all() and has_words:
        raise ValueError("it holds only row numbers")
    if len(columns) == 1 or (len(columns) == 2 and counts.any()):
        return columns[counts.argmin()]
    raise ValueError("it must hold one column of eigenvalues, alone or beside their row numbers")

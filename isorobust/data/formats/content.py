"""From a file's bytes to its numbers, and the checks that it holds what its header announces."""

import codecs
import io
import re
from pathlib import Path

import numpy as np

# What writers and transfers leave at the end of a file. 0x1A ends a DOS text.
PADDING = b" \t\r\n\0\x1a"
# NumPy's table reader is quickest on rows that fit the processor's cache.
BLOCK_BYTES = 2**16


def read_bytes(path: Path) -> bytes:
    """The content of a file that begins with text."""
    content = path.read_bytes()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ValueError("it is UTF-16: save it as UTF-8 text")
    return content.removeprefix(codecs.BOM_UTF8)


def read_text(path: Path) -> str:
    # Numbers are ASCII in every 8-bit encoding, so other bytes can only be in titles and comments.
    text = path.read_text(encoding="utf-8-sig", errors="replace").rstrip("\0\x1a")
    if "\0" in text[:1000]:
        raise ValueError("it is binary or UTF-16: save it as UTF-8 text")
    return text


def numbers(text: bytes, dtype: type = np.float64) -> np.ndarray:
    """All the numbers in a text, wherever its lines break."""
    stream = io.BytesIO(text.rstrip(PADDING))
    found: list[np.ndarray] = [np.zeros(0, dtype)]
    while block := stream.read(BLOCK_BYTES) + stream.readline():
        row = block.decode("latin-1").replace("\r", " ").replace("\n", " ")
        if "(" in row or "#" in row:  # Programs built for Windows spell NaN in their own ways.
            row = re.sub(r"nan\(\w+\)|1\.#(QNAN|IND|INF)0*", "nan", row)
        if not row.isspace():
            found.append(_load([row], dtype=dtype).ravel())
    return np.concatenate(found)


def columns(lines: list[str], count: int, dtype: type = np.float64) -> np.ndarray:
    """The first `count` numbers of each line."""
    try:
        return _load(lines, dtype=dtype, usecols=range(count)) if lines else np.zeros((0, count))
    except ValueError:
        if short := next((line for line in lines if len(line.split()) < count), None):
            raise ValueError(f"{short[:60]!r} has fewer than {count} numbers") from None
        raise


def _load(lines: list[str], dtype: type, usecols: range | None = None) -> np.ndarray:
    try:
        return np.loadtxt(lines, dtype, comments=None, usecols=usecols, ndmin=2)
    except ValueError as error:
        # NumPy counts rows from the start of these lines, which is not the start of the file.
        if word := re.search(r"could not convert string (.*) to", str(error)):
            kind = "a number" if dtype is np.float64 else "a whole number"
            raise ValueError(f"it has {word[1][:60]} where {kind} must be") from None
        raise


def cut_short(count: int, things: str) -> ValueError:
    return ValueError(f"it is cut short: it holds fewer {things} than the {count} announced")


def check_ending(rest: bytes | memoryview, record_bytes: int = 1) -> None:
    """Refuses a file if what follows its announced data could be another record."""
    if len(bytes(rest).rstrip(PADDING)) >= record_bytes:
        raise ValueError("it holds more data than its header announces")

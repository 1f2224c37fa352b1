"""Files that are written whole or not at all, and that carry a format version."""

import contextlib
import hashlib
import json
import os
import shutil
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

PathLike = str | os.PathLike[str]
SETTINGS = "settings.json"
SCRATCH_FOLDER = ".{}.partial"


@contextlib.contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yields a scratch path that replaces `path` once the block has finished without error.

    Raises:
        OSError: The file cannot be written, as on a full disk. The message names it.
    """
    path = Path(path)
    # Removing this folder also removes what a killed run has left of the same file.
    folder = path.with_name(SCRATCH_FOLDER.format(path.name))
    # The name keeps its ending, from which NumPy and Keras choose the format.
    scratch = folder / f"{os.getpid()}.{path.name}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield scratch
        scratch.replace(path)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, os.strerror(error.errno), os.fspath(path)) from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def save_arrays(path: PathLike, kind: str, version: int, arrays: Mapping[str, Any]) -> None:
    """Writes an `.npz` file, under exactly this name, that says what it holds."""
    with atomic(path) as scratch, scratch.open("wb") as file:
        np.savez(file, format=kind, version=version, allow_pickle=False, **arrays)


def open_npz(path: PathLike) -> np.lib.npyio.NpzFile:
    """Never unpickles. Unlike `np.load`, it calls a file that is no archive just that."""
    return np.lib.npyio.NpzFile(path, allow_pickle=False)  # type: ignore[arg-type]


def load_arrays(path: PathLike, kind: str, version: int) -> dict[str, np.ndarray]:
    """Reads a file of `save_arrays`, refusing other kinds and newer versions."""
    try:
        with open_npz(path) as file:
            arrays = dict(file)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is not an isorobust {kind} file: {error}") from error
    if str(arrays.pop("format", "")) != kind:
        raise ValueError(f"{path} is not an isorobust {kind} file.")
    check_version(path, int(arrays.pop("version")), version)
    return arrays


def check_version(path: PathLike, found: int, supported: int) -> None:
    """Refuses a file from a later release."""
    if found > supported:
        raise ValueError(
            f"{path} has format version {found}, and this isorobust reads up to {supported}. "
            "Upgrade isorobust."
        )


def fingerprint(arrays: Iterable[np.ndarray]) -> str:
    """A digest of the arrays' shapes and values, to tell whether a run has the same input."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.shape}{array.dtype}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()[:16]


def claim_folder(
    folder: PathLike, kind: str, version: int, settings: Mapping[str, Any], outputs: Iterable[str]
) -> None:
    """Reserves a folder for one run, so that only a run with the same settings resumes in it.

    Raises:
        FileExistsError: The folder holds another run's record, or any of `outputs` without one.
    """
    folder = Path(folder)
    if found := read_record(folder):
        if changed := changed_settings(found, kind, version, settings):
            raise FileExistsError(
                f"{folder} holds a run with different settings "
                f"({', '.join(changed)}). Choose another folder, or delete this one."
            )
    elif taken := [name for name in outputs if (folder / name).exists()]:
        raise FileExistsError(f"{folder} already holds {taken[0]}. Choose another folder.")
    else:
        write_text(folder / SETTINGS, json.dumps(_record(kind, version, settings), indent=2))


def read_record(folder: Path) -> dict[str, Any] | None:
    """The settings that `claim_folder` has written in this folder, if any."""
    path = folder / SETTINGS
    if not path.exists():
        return None
    try:
        record = json.loads(path.read_bytes())
    except ValueError:
        record = None
    if not (isinstance(record, dict) and "format" in record and type(record.get("version")) is int):
        raise ValueError(
            f"{path} is damaged, or is not isorobust's. Choose another folder, or delete this one."
        )
    return record


def changed_settings(
    record: Mapping[str, Any], kind: str, version: int, settings: Mapping[str, Any]
) -> list[str]:
    """The names of the settings in which a run differs from the one that wrote `record`."""
    return list(dict.fromkeys(_differences(_record(kind, version, settings), record)))


def _record(kind: str, version: int, settings: Mapping[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps({"format": kind, "version": version, **settings}))


def _differences(first: Any, second: Any, name: str = "all") -> Iterator[str]:
    """The innermost keys at which two JSON values differ."""
    if isinstance(first, dict) and isinstance(second, dict):
        for key in first | second:
            yield from _differences(first.get(key), second.get(key), key)
    elif first != second:
        yield name


def write_text(path: PathLike, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(readable(text) + "\n", encoding="utf-8")


def readable(text: str) -> str:
    """The text with escapes for the bytes of file names that are not UTF-8, so that it prints."""
    return text.encode("utf-8", "backslashreplace").decode("utf-8")

"""The folder of an audit or a comparison, in which nothing is ever overwritten."""

import contextlib
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from isorobust import storage
from isorobust.distribution import Arrays, Team

VERSION = 2
KINDS = ("audit", "comparison")
# The last file that a run writes, which therefore marks it as finished.
RESULTS = "results.json"
PARTS, EARLIER, LOCK = "parts", "earlier", ".lock"
OUTPUTS = (PARTS, "adversarial", "report.html", RESULTS)


class ResultsFolder:
    """One run at a time has it. An earlier run is resumed, or moved to `earlier/NUMBER`.

    Args:
        path: The folder.
        is_part_of_comparison: Whether it holds one of a comparison's audits. Such an audit is
            interrupted work for as long as the comparison is.

    Attributes:
        earlier: Where the run that was here has gone, if it was moved.
        notes: What became of an interrupted run, in sentences for the user.
    """

    def __init__(self, path: storage.PathLike, is_part_of_comparison: bool = False) -> None:
        self.path = Path(path)
        self.earlier: Path | None = None
        self.notes: list[str] = []
        self._is_part_of_comparison = is_part_of_comparison

    @contextlib.contextmanager
    def claimed(
        self,
        team: Team,
        kind: str,
        settings: Mapping[str, Any],
        doubt: Callable[[Path], str | None] = lambda parts: None,
    ) -> Iterator[None]:
        """Holds the folder for a run. Every worker must call this, and only the chief touches it.

        Args:
            team: The workers.
            kind: One of `KINDS`.
            settings: All that decides the results, as JSON values.
            doubt: From the folder of an interrupted run's parts to the reason why they cannot be
                taken for this run's, if there is one.

        Raises:
            FileExistsError: The folder is in use, or holds an interrupted run with other settings,
                or files of the same names that are not ours.
        """
        with contextlib.ExitStack() as stack:

            def claim() -> Arrays:
                stack.enter_context(self._locked())
                return {"notes": np.array(self._claim(kind, settings, doubt), str)}

            self.notes = team.from_chief(claim)["notes"].tolist()
            yield

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / LOCK, blocking=False).acquire()
        except filelock.Timeout:
            raise FileExistsError(
                f"Another audit is running in {self.path}. Choose another folder."
            ) from None
        with held:
            try:
                yield
            finally:
                with contextlib.suppress(OSError):  # Windows deletes it once it is released.
                    (self.path / LOCK).unlink()

    def _claim(
        self, kind: str, settings: Mapping[str, Any], doubt: Callable[[Path], str | None]
    ) -> list[str]:
        """Returns a note on the interrupted run that was here, if there was one."""
        record, notes = storage.read_record(self.path), []
        if record and record["format"] in KINDS:
            storage.check_version(self.path / storage.SETTINGS, record["version"], VERSION)
            is_same = not storage.changed_settings(record, kind, VERSION, settings)
            is_finished = (self.path / RESULTS).exists()
            if is_finished and not (is_same and self._is_part_of_comparison):
                self._set_aside(record)
            elif record["version"] < VERSION:
                notes = self._start_again(record, "an earlier release saved it")
            elif is_same and (self.path / PARTS).exists():
                notes = ["Resumed an interrupted run, whose saved work the model has confirmed."]
                if reason := doubt(self.path / PARTS):
                    notes = self._start_again(record, reason)
        storage.claim_folder(self.path, kind, VERSION, settings, OUTPUTS)
        return notes

    def _start_again(self, record: dict[str, Any], reason: str) -> list[str]:
        self._set_aside(record)
        return [f"The interrupted run in this folder was not used, since {reason}."]

    def _set_aside(self, record: dict[str, Any]) -> None:
        names = [*OUTPUTS]
        if record["format"] == "comparison":
            audits = (path.parent.name for path in self.path.glob(f"*/{storage.SETTINGS}"))
            names = [*filter(re.compile(r"\d+(-.*)?").fullmatch, audits), *names]
        numbers = [
            int(path.name) for path in self.path.glob(f"{EARLIER}/*") if path.name.isdecimal()
        ]
        self.earlier = self.path / EARLIER / str(max(numbers, default=0) + 1)
        self.earlier.mkdir(parents=True)
        # The record goes last, so that the next run can finish a move that was cut short.
        for name in *names, storage.SETTINGS:
            if (self.path / name).exists():
                (self.path / name).rename(self.earlier / name)
        scratch = storage.SCRATCH_FOLDER.format("*")
        for folder in [*self.path.glob(scratch), *self.earlier.rglob(scratch)]:
            shutil.rmtree(folder, ignore_errors=True)


def mention_of(earlier: Path | None) -> str:
    """The end of a printout, if an earlier run was moved out of the way."""
    moved = f"\n\nThe earlier run in this folder is kept in {earlier}"
    return storage.readable(moved) if earlier else ""

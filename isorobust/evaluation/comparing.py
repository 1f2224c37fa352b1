"""Several models' audits on one page."""

import contextlib
import dataclasses
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from isorobust import storage
from isorobust.data import Dataset
from isorobust.estimators import Estimator
from isorobust.estimators.estimator import as_estimator
from isorobust.estimators.reoriented import reoriented
from isorobust.evaluation import pages, plots, summary
from isorobust.evaluation.auditing import audit
from isorobust.evaluation.folder import RESULTS, ResultsFolder, mention_of
from isorobust.evaluation.report import Report
from isorobust.evaluation.transferring import Transfer, check_models, score
from isorobust.models.classifier import DATA_CONVENTIONS

VERSION = 2
TRANSFERRED = "WorstCaseRotation"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` found. Printing it gives each model's figures and the transfer table.

    Attributes:
        reports: Each model's audit, by name.
        transfer: How often one model's worst rotations fool the others.
        earlier: Where the run that was in the folder before has gone, if there was one.
    """

    reports: dict[str, Report]
    transfer: Transfer
    earlier: Path | None = None

    def __repr__(self) -> str:
        paragraphs = ["\n".join(self.notes)] if self.notes else []
        for name, report in self.reports.items():
            own = [note for note in report.summary["notes"] if note not in self.notes]
            paragraphs.append(f"{name}: {summary.as_text(report.summary | {'notes': own})}")
        paragraphs.append(f"Fooled by the rotations of {TRANSFERRED}:\n{self.transfer}")
        return "\n\n".join(paragraphs) + mention_of(self.earlier)

    @property
    def notes(self) -> list[str]:
        """Those that hold for every model, such as which files were passed over."""
        first, *others = (report.summary["notes"] for report in self.reports.values())
        return [note for note in first if all(note in notes for notes in others)]

    @property
    def summary(self) -> dict[str, Any]:
        """The figures, as `results.json` holds them."""
        return {
            "format": "comparison",
            "version": VERSION,
            "notes": self.notes,
            "models": {name: report.summary for name, report in self.reports.items()},
            "folders": _folders(self.reports),
            "transfer": self.transfer.rates,
            "random_rotation": self.transfer.random,
        }

    def html(self) -> str:
        """One page, which links to each model's own."""
        figures = self.summary
        image = pages.data_url(plots.accuracy_curves(figures["models"]))
        return pages.render("comparison", **figures, curve_image=image)

    def export(self, folder: storage.PathLike, suffix: str = "ply") -> None:
        """`Report.export`, into a subfolder for each model."""
        for name, subfolder in _folders(self.reports).items():
            self.reports[name].export(Path(folder, subfolder), suffix)


def compare(
    models: Mapping[str, Any],
    x: Any = None,
    y: Any = None,
    *,
    out: storage.PathLike | None = None,
    **settings: Any,
) -> Comparison:
    """Audits each model on the same data, and scores its worst rotations on the others.

    Args:
        models: By name, anything that an attack accepts.
        x: As for `audit`.
        y: As for `audit`.
        out: A folder for the page, with each model's audit in a subfolder. The same call resumes
            an interrupted comparison in it. A finished one is moved to its subfolder `earlier`.
        settings: Further arguments of `audit`. `class_names`, `up_axis` and `mirrored` go only to
            the models that do not know their own.

    Returns:
        Each model's report, and the transfer table.

    Raises:
        ValueError: There are fewer than two models, or as for `audit`.
        FileExistsError: As for `audit`.

    >>> import numpy as np
    >>> models = {"tall": lambda x: x[:, 0, 2] > 0.9, "up": lambda x: x[:, 0, 2] > 0}
    >>> found = compare(models, np.array([[(0, 0, 1), (0, 0, -1)]]), max_angle=0.6, verbose=False)
    >>> [report.summary["worst_case_accuracy"]["rate"] for report in found.reports.values()]
    [0.0, 1.0]
    """
    victims = {name: as_estimator(model) for name, model in check_models(models).items()}
    team = next(iter(victims.values())).team.or_current()
    folder = None if out is None else ResultsFolder(out)
    with contextlib.ExitStack() as stack:
        if folder:
            stack.enter_context(folder.claimed(team, "comparison", {"models": list(victims)}))
        reports = {}
        for name, subfolder in _folders(victims).items():
            own = folder and ResultsFolder(folder.path / subfolder, is_part_of_comparison=True)
            options = _settings_for(victims[name].fn, settings)
            reports[name] = audit(victims[name], x, y, out=own, **options)
        earlier = folder.earlier if folder else None
        comparison = Comparison(reports, _transfer(victims, reports), earlier)
        if folder and team.is_chief:
            storage.write_text(folder.path / "report.html", comparison.html())
            storage.write_text(folder.path / RESULTS, json.dumps(comparison.summary, indent=1))
    return comparison


def _settings_for(model: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """What is said of a foreign model must not overrule what another knows of itself."""
    known = {name for name in DATA_CONVENTIONS if getattr(model, name, None) is not None}
    if getattr(model, "up_axis", None) == "z":  # Only y-up releases are mirrored.
        known.add("mirrored")
    return {name: value for name, value in settings.items() if name not in known}


def _transfer(models: dict[str, Estimator], reports: dict[str, Report]) -> Transfer:
    first = next(iter(reports.values()))
    params = first.summary["settings"]["attacks"][TRANSFERRED]
    victims = {
        name: reoriented(models[name], report.summary["settings"]["axis_change"], params["normals"])
        for name, report in reports.items()
    }
    outcomes = {name: report.outcomes[TRANSFERRED] for name, report in reports.items()}
    return score(victims, Dataset(first.clouds, faces=first.faces), outcomes, params)


def _folders(names: Iterable[str]) -> dict[str, str]:
    """Safe and distinct, whatever the names."""
    words = {name: re.findall(r"[A-Za-z0-9_]+", Path(name).stem) for name in names}
    return {name: "-".join([str(n), *words[name]])[:60] for n, name in enumerate(words, 1)}

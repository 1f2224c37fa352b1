"""Several models' audits on one page."""

import dataclasses
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from isorobust import storage
from isorobust.attacks import WorstCaseRotation
from isorobust.data import Dataset
from isorobust.estimators.estimator import as_estimator
from isorobust.evaluation import pages, plots
from isorobust.evaluation.auditing import audit
from isorobust.evaluation.report import Report
from isorobust.evaluation.transferring import Transfer, check_models, score

VERSION = 1
TRANSFERRED = "WorstCaseRotation"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` found. Printing it gives the verdicts and the transfer table.

    Attributes:
        reports: Each model's audit, by name.
        transfer: How often one model's worst rotations fool the others.
    """

    reports: dict[str, Report]
    transfer: Transfer

    def __repr__(self) -> str:
        verdicts = "\n".join(f"{name}: {report.verdict}" for name, report in self.reports.items())
        return f"{verdicts}\n\nFooled by the rotations of {TRANSFERRED}:\n{self.transfer}"

    @property
    def summary(self) -> dict[str, Any]:
        """The figures, as `results.json` holds them."""
        return {
            "format": "comparison",
            "version": VERSION,
            "models": {name: report.summary for name, report in self.reports.items()},
            "folders": _folders(self.reports),
            "transfer": self.transfer.rates,
            "random_rotation": self.transfer.random,
        }

    def html(self) -> str:
        """One page, which links to each model's own."""
        summary = self.summary
        image = pages.data_url(plots.accuracy_curves(summary["models"]))
        return pages.render("comparison", **summary, curve_image=image)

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
        out: A folder for the page, with each model's audit in a subfolder. The same call resumes.
        settings: Further arguments of `audit`.
    """
    victims = {name: as_estimator(model) for name, model in check_models(models).items()}
    folders, team = _folders(victims), next(iter(victims.values())).team.or_current()
    if out is not None:
        claim = "comparison", VERSION, {"models": list(victims)}, ["results.json", "report.html"]
        team.from_chief(lambda: storage.claim_folder(out, *claim))
    reports = {
        name: audit(victim, x, y, out=out and Path(out, folders[name]), **settings)
        for name, victim in victims.items()
    }
    name, first = next(iter(reports.items()))
    attack = WorstCaseRotation(victims[name], **first.summary["settings"]["attacks"][TRANSFERRED])
    datasets = {
        name: Dataset(r.clouds, up_axis=r.up_axis, faces=r.faces) for name, r in reports.items()
    }
    outcomes = {name: report.outcomes[TRANSFERRED] for name, report in reports.items()}
    comparison = Comparison(reports, score(victims, datasets, outcomes, attack, x))
    if out is not None and team.is_chief:
        storage.write_text(Path(out, "report.html"), comparison.html())
        storage.write_text(Path(out, "results.json"), json.dumps(comparison.summary, indent=1))
    return comparison


def _folders(names: Iterable[str]) -> dict[str, str]:
    """Safe and distinct, whatever the names."""
    words = {name: re.findall(r"[A-Za-z0-9_]+", Path(name).stem) for name in names}
    return {name: "-".join([str(n), *words[name]])[:60] for n, name in enumerate(words, 1)}

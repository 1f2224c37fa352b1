"""An audit's results, and the files that hold them."""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from isorobust import storage
from isorobust.attacks import Posterior, inputs
from isorobust.attacks.isometry import transformed
from isorobust.data import write_shape
from isorobust.data.dataset import at_rows, gather
from isorobust.evaluation import pages, plots, summary, surface
from isorobust.evaluation.campaign import Outcomes, joined
from isorobust.evaluation.folder import RESULTS, mention_of
from isorobust.geometry.padding import pair_without_padding

CLOUDS_VERSION = 2
GALLERY_PER_ATTACK = 3
WEAKEST_CLASSES = 10


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `audit` found. Printing it gives the short summary.

    Attributes:
        summary: The figures, as `results.json` holds them.
        outcomes: For each attack, the fields of its result but `x_adv`, a row per cloud.
        clouds: The clean clouds, in the frame of the data, like all the rest.
        up_axis: For the pictures.
        faces: The triangles of each, if they are meshes.
        moved: By name and row, the shapes of the attacks that no matrix describes.
        earlier: Where the run that was in the folder before has gone, if there was one.
    """

    summary: dict[str, Any]
    outcomes: dict[str, Outcomes]
    clouds: inputs.Clouds
    up_axis: str
    faces: Any
    moved: dict[str, dict[int, np.ndarray]]
    earlier: Path | None = None

    @property
    def verdict(self) -> str:
        """The finding in one sentence."""
        return self.summary["verdict"]

    def __repr__(self) -> str:
        return summary.as_text(self.summary) + mention_of(self.earlier)

    def adversarial(self, attack: str, row: int) -> np.ndarray:
        """One cloud as the named attack left it."""
        found, cloud = self.outcomes[attack], inputs.writable_copy(self.clouds[row])
        if found["attacked"][row] and attack in self.moved:
            return self.moved[attack][row].copy()
        if found["attacked"][row]:
            matrices, faces = found["matrix"][[row]], at_rows(self.faces, [row])
            (cloud,) = transformed([cloud], matrices, self._has_normals, faces)
        return cloud

    @property
    def _has_normals(self) -> bool:
        return self.summary["settings"]["attacks"]["WorstCaseRotation"]["normals"]

    def _shown(self, attack: str, row: int) -> tuple[np.ndarray, np.ndarray]:
        """A cloud after and before the attack, for people and tools that know of no padding."""
        pair = self.adversarial(attack, row), self.clouds[row]
        return pair if self.faces else pair_without_padding(*pair)

    def save(self, folder: storage.PathLike) -> None:
        """Writes `results.json`, `report.html` and `adversarial/ATTACK.npz`, and any meshes."""
        folder = Path(folder)
        for attack, found in self.outcomes.items():
            clouds = (self.adversarial(attack, row) for row in range(len(self.clouds)))
            sizes = set(map(len, (*self.clouds, *self.moved.get(attack, {}).values())))
            points = (
                joined(list(clouds))
                if len(sizes) > 1
                else {"points": gather(clouds, len(self.clouds))}
            )
            path = folder / "adversarial" / f"{attack}.npz"
            storage.save_arrays(path, "adversarial clouds", CLOUDS_VERSION, points | found)
        if self.faces:
            self.export(folder / "adversarial")
        storage.write_text(folder / "report.html", self.html())
        storage.write_text(folder / RESULTS, json.dumps(self.summary, indent=1))

    def export(self, folder: storage.PathLike, suffix: str = "ply") -> None:
        """Writes each success as `ATTACK/ROW.ply` (or `obj`, `off`), for other tools."""
        for attack, found in self.outcomes.items():
            for row in np.flatnonzero(found["success"]).tolist():
                path = Path(folder, attack, f"{row:05}.{suffix}")
                cloud, _ = self._shown(attack, row)
                normals = cloud[:, 3:6] if self._has_normals else None
                write_shape(path, cloud[:, :3], self._faces(attack, row), normals=normals)

    def _faces(self, attack: str, row: int) -> Any:
        return None if attack in surface.RESAMPLING else self.faces and self.faces[row]

    def html(self) -> str:
        """One page that needs no other file."""
        belief = self.summary["posterior"]
        posterior = belief and Posterior(**{key: np.array(value) for key, value in belief.items()})
        return pages.render(
            "report",
            **self.summary,
            weakest=self.summary["classes"][:WEAKEST_CLASSES],
            curve_image=pages.data_url(plots.accuracy_curve(self.summary)),
            heat_image=posterior and pages.data_url(plots.heat_maps(posterior)),
            heat_attempts=posterior and posterior.attempts,
            budget_image=any(found["curve"] for found in self.summary["surface"].values())
            and pages.data_url(plots.budget_curves(self.summary)),
            gallery=list(self._gallery()),
        )

    def _gallery(self) -> Iterator[dict[str, Any]]:
        """A few successes of each attack, stretches before rotations, and no class twice."""
        settings, shown = self.summary["settings"], set()
        order = np.random.default_rng(0).permutation(len(self.clouds))
        for attack, found in self.outcomes.items():
            sizes = found["distortion" if attack in self.moved else "sigma"]
            candidates = list(order[found["success"][order]])
            for _ in range(min(GALLERY_PER_ATTACK, len(candidates))):
                ranks = [(sizes[r] == 0, found["label"][r] in shown) for r in candidates]
                row = candidates.pop(ranks.index(min(ranks)))
                shown.add(found["label"][row])
                after, before = self._shown(attack, row)
                pair = before, after, self.up_axis, self._faces(attack, row)
                if attack in self.moved:
                    figure = plots.coloured_change(*pair, dropped=attack == "PointDrop")
                    change = f"{self.summary['surface'][attack]['measure']} {sizes[row]:.3g}"
                else:
                    figure, angles = plots.before_and_after(*pair), np.degrees(found["angles"][row])
                    change = "x {:+.1f}°, y {:+.1f}°, z {:+.1f}°, σ {:.2g}".format(
                        *angles, sizes[row]
                    )
                yield {
                    "attack": attack,
                    "row": row,
                    "before": summary.class_name(settings, found["clean_prediction"][row]),
                    "after": summary.class_name(settings, found["prediction"][row]),
                    "change": change,
                    "image": pages.data_url(figure),
                }

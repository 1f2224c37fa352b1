"""Thompson Sampling Isometry attack (Zhao, Wu, Chen and Lim, CVPR 2020, Algorithm 1)."""

import copy
import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from isorobust import settings
from isorobust.attacks.isometry import IsometryAttack, MatrixSearch
from isorobust.attacks.posterior import Posterior
from isorobust.attacks.search import Search, State, full, keep_best
from isorobust.estimators import Feedback
from isorobust.geometry.isometries import reflection_matrix, rotation_matrix

HEMISPHERE = np.array([(-np.pi, np.pi), (0, np.pi / 2)])
MAX_CELLS = 1_000_000


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class TSI(IsometryAttack):
    """Tries random isometries, drawing more often from the angles that have worked before.

    The box of angles is divided into cells, each an arm of a Beta-Bernoulli bandit. The model's
    predicted label is all the feedback it needs. One posterior serves all clouds and calls. With
    `batch_size=1` this is the paper's algorithm; in a batch, the draws of a step share the
    posterior as it stands.

    Args:
        max_samples: Attempts per cloud, the paper's S.
        cells: Divisions of each angle's range, the paper's d.
        family: `"rotation"`; `"reflection"`, in a plane whose normal ranges over the whole
            hemisphere whatever `max_angle` is; or `"both"`, a reflection and then a rotation.

    >>> def upright(x):
    ...     return (x[:, :, 2].std(axis=1) > x[:, :, 0].std(axis=1)).astype(int)
    >>> pole = np.linspace((0, 0, -1), (0, 0, 1), 20)[None]
    >>> TSI(upright, max_samples=20).run(pole).success
    array([ True])
    """

    max_samples: int = settings.count(10, least=1)
    cells: int = settings.count(4, least=1)
    family: str = settings.choice("rotation", "reflection", "both")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.reset()

    def reset(self) -> None:
        """Forgets every attempt so far."""
        self._posterior = self._prior()

    @property
    def posterior(self) -> Posterior:
        """The belief so far. Assign a saved one to restore it. Changing the cells clears it."""
        if not self._posterior.has_cells_of(self._prior()):
            self.reset()
        return self._posterior

    @posterior.setter
    def posterior(self, posterior: Posterior) -> None:
        if not posterior.has_cells_of(self._prior()):
            raise ValueError("This posterior was learnt with another max_angle, cells or family.")
        self._posterior = copy.deepcopy(posterior)

    def _prior(self) -> Posterior:
        turns = [] if self.family == "reflection" else [np.outer(self.limits, (-1, 1))]
        bounds = np.concatenate(turns + ([] if self.family == "rotation" else [HEMISPHERE]))
        if self.cells ** int(np.count_nonzero(np.ptp(bounds, axis=1))) > MAX_CELLS:
            raise ValueError(f"cells={self.cells} makes more than {MAX_CELLS:,} cells in all.")
        return Posterior.uniform(bounds, self.cells)

    def _searches(self) -> Sequence[Search]:
        return [_Sampling(self)]

    def _unperturbed(self, count: int) -> State:
        state = super()._unperturbed(count)
        return state | {"mirror": state["matrix"].copy()}


class _Sampling(MatrixSearch):
    is_isometry = True

    def __init__(self, attack: TSI) -> None:
        super().__init__(attack)
        self.attack = attack
        self.host_steps = attack.max_samples

    def start(self, state: State) -> State:
        return {
            "cell": full(state, 0, tf.int64),
            "drawn": full(state, np.zeros(len(self.attack.posterior.bounds))),
            "reward": full(state, False, tf.bool),
        }

    def draw(self, state: State) -> State:
        posterior = self.attack.posterior
        # The count of attempts tells every step of every call apart, and a checkpoint holds it.
        rng = np.random.default_rng([self.attack.seed, posterior.attempts])
        cells, drawn = posterior.sample(rng, len(state["step"]))
        return {"cell": cells.astype(np.int64), "drawn": drawn}

    def observe(self, state: State) -> None:
        self.attack.posterior.update(state["cell"], state["reward"])

    def matrix(self, state: State) -> tf.Tensor:
        angles, mirror = self._parts(state)
        return rotation_matrix(angles) @ mirror

    def _parts(self, state: State) -> tuple[tf.Tensor, tf.Tensor]:
        family, drawn = self.attack.family, state["drawn"]
        return (
            full(state, np.zeros(3)) if family == "reflection" else drawn[:, :3],
            full(state, np.eye(3)) if family == "rotation" else reflection_matrix(drawn[:, -2:]),
        )

    def update(self, state: State, clouds: tf.Tensor, feedback: Feedback) -> State:
        angles, mirror = self._parts(state)
        attempt = {"matrix": self.matrix(state), "angles": angles, "mirror": mirror}
        best = keep_best(state, feedback.margin, feedback.odds, **attempt)
        return best | {"reward": feedback.margin < 0}

    def done(self, state: State) -> tf.Tensor:
        return state["found"] | (state["step"] >= self.attack.max_samples)

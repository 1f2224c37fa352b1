"""Everything about an attack that is not its algorithm."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import tensorflow as tf
from tqdm.auto import tqdm

from isorobust.attacks import inputs, settings
from isorobust.attacks.inputs import pick
from isorobust.attacks.runner import Originals, Runner
from isorobust.attacks.search import Search, State, initial_state
from isorobust.devices import naming_batch_size
from isorobust.estimators.estimator import Faces, as_estimator
from isorobust.geometry.meshes import checked_faces_of_each

# After each refuted success the search demands a wider margin, within these bounds, in logits.
SLACK_RANGE = (0.01, 0.5)


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """What became of each cloud. All but the first and the last are NumPy arrays `(B,)`.

    Attributes:
        x_adv: The adversarial clouds, in the form of `x`. A failure is its best attempt, and a
            cloud that was not attacked is unchanged.
        attacked: False where the model was wrong already (targeted: at the target already).
        success: Whether an attacked cloud fools a fresh prediction by the user's own model.
        queries: Passes spent on the cloud, checks included. With a gradient, a pass counts once.
        label: The class to leave or, if targeted, to reach.
        clean_prediction: The model's class for the clean cloud.
        prediction: Its class for `x_adv`.
        saw_defense: Whether the search saw the input filter, such as `SOR`, that the verdict was
            made behind. None where there is no filter.
    """

    x_adv: Any = dataclasses.field(repr=False)
    attacked: np.ndarray
    success: np.ndarray
    queries: np.ndarray
    label: np.ndarray
    clean_prediction: np.ndarray
    prediction: np.ndarray
    saw_defense: bool | None = dataclasses.field(default=None, kw_only=True)

    @property
    def success_rate(self) -> float:
        """The share of the attacked clouds that were fooled; NaN if none was attacked."""
        return float(self.success[self.attacked].mean()) if self.attacked.any() else np.nan


ResultT = TypeVar("ResultT", bound=Result)


@dataclasses.dataclass(eq=False, repr=False)
class Attack(abc.ABC, Generic[ResultT]):
    """The base of all attacks. It never changes the caller's arrays, model or random state.

    Args:
        estimator: The victim: anything that `Estimator` accepts, or an `Estimator`.
        targeted: Whether `y` is the class to reach, and not the class to leave.
        batch_size: How many clouds are searched at once.
        seed: One seed gives one result.
        verbose: Whether a long call shows a progress bar.
    """

    estimator: Any
    _: dataclasses.KW_ONLY
    targeted: bool = settings.flag(False)
    batch_size: int = settings.count(32, least=1)
    seed: int = settings.count(0, least=0)
    verbose: bool = settings.flag(True)

    attack_params = settings.FieldNames()
    needs_gradient: ClassVar[bool] = False
    result_type: ClassVar[type[Any]] = Result
    # Whether `AdversarialTrainer` can use it.
    trains: ClassVar[bool] = True
    # Clouds are attacked this many batches at a time, which bounds the state held in memory.
    batches_per_group: ClassVar[int] = 32

    def __post_init__(self) -> None:
        self._check_settings()
        self._victim = as_estimator(self.estimator)
        self._runners: tuple[Any, list[Runner]] = (None, [])

    def generate(self, x: Any, y: Any = None, faces: Any = None) -> Any:
        """The adversarial clouds alone, as in ART. The arguments are those of `run`."""
        return self.run(x, y, faces).x_adv

    def run(
        self, x: Any, y: Any = None, faces: Any = None, *, progress: tqdm | None = None
    ) -> ResultT:
        """Attacks every cloud.

        Args:
            x: Clouds `(B, N, 3)` as an array or tensor, or a list of clouds of any sizes.
            y: Class indices or one-hot rows. By default, the model's own predictions.
            faces: For meshes: triangles `(F, 3)` that all share, or those of each.
            progress: A bar of your own to advance by one per cloud, in place of the attack's.
        """
        clouds, faces, labels = self._inputs(x, y, faces)
        x_adv = self._blank(clouds)
        found = self._blank_findings(len(clouds))
        options = {"unit": "cloud", "delay": 2, "mininterval": 1}
        options["disable"] = progress is not None or not self.verbose
        with (
            tqdm(desc=type(self).__name__, total=len(clouds), **options) as own_bar,
            naming_batch_size(self.batch_size),
        ):
            progress = own_bar if progress is None else progress
            limit = self.batches_per_group * self.batch_size
            for rows in self._victim.groups(clouds, faces, limit) if len(clouds) else ():
                clean = self._predict(clouds, faces, rows)
                label = clean if labels is None else labels[rows]
                attacked = ~self._fooled(clean, label)
                found["label"][rows], found["attacked"][rows] = label, attacked
                found["clean_prediction"][rows] = found["prediction"][rows] = clean
                progress.update(np.count_nonzero(~attacked))
                if len(rows := rows[attacked]):
                    shapes = Originals(pick(clouds, rows), pick(faces, rows), self._victim)
                    group = shapes, pick(x_adv, rows)
                    for name, values in self._attack(*group, label[attacked], progress).items():
                        found[name][rows] = values
        return self._result(x, x_adv, found)

    def get_params(self) -> dict[str, Any]:
        """The settings, by name."""
        return {name: getattr(self, name) for name in self.attack_params}

    def set_params(self, **params: Any) -> Self:
        """Changes settings, as in ART. If one is refused, none changes."""
        if unknown := sorted(set(params) - set(self.attack_params)):
            raise ValueError(f"Unknown settings {unknown}. Choose from {self.attack_params}.")
        dataclasses.replace(self, **params)
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self.get_params().items())
        return f"{type(self).__name__}({listed})"

    @abc.abstractmethod
    def _searches(self) -> Sequence[Search]:
        """The stages, in order. Each sees the state that the one before has left."""

    @abc.abstractmethod
    def _unperturbed(self, count: int) -> State:
        """The fields that describe a best attempt, for clouds left as they are."""

    @abc.abstractmethod
    def _perturb(self, clouds: tf.Tensor, state: State) -> tf.Tensor:
        """Each cloud's best attempt, in float64 and by the very arithmetic of the search."""

    def _context(self, clouds: Sequence[np.ndarray], faces: Faces) -> State:
        """The fields that depend on the clean shapes, which are of one size."""
        return {}

    def _blank(self, clouds: inputs.Clouds) -> Any:
        """`x_adv` before any search."""
        return inputs.writable_copy(clouds)

    def _findings(self, state: State) -> State:
        """The fields that `result_type` adds to `Result`."""
        return {}

    def _check_settings(self) -> None:
        settings.check(self)

    def _inputs(self, x: Any, y: Any, faces: Any) -> tuple[inputs.Clouds, Faces, Any]:
        """The arguments of `run`, checked. Labels stay None if none are given."""
        self._check_settings()
        if self.targeted and y is None:
            raise ValueError("A targeted attack needs y, the class to reach for each cloud.")
        if self.estimator not in (self._victim, self._victim.fn):
            self.__post_init__()
        clouds = inputs.as_clouds(x)
        faces = checked_faces_of_each(inputs.on_host(faces), clouds)
        classes = self._prepare(clouds, faces) if len(clouds) else None
        return clouds, faces, None if y is None else inputs.as_labels(y, len(clouds), classes)

    def _predict(self, clouds: Any, faces: Faces, rows: Any) -> np.ndarray:
        return self._victim.predict(pick(clouds, rows), self.batch_size, pick(faces, rows))

    def _prepare(self, clouds: inputs.Clouds, faces: Faces) -> int | None:
        """Checks that the attack suits the victim and the clouds. Returns the number of classes."""
        num_classes = self._victim.prepare(clouds, faces).num_classes
        self._victim.refresh()
        self._victim.settle()
        if self.needs_gradient and not self._victim.has_gradients:
            raise ValueError(
                f"{type(self).__name__} needs gradients, and this model gives none. Pass the "
                "Keras or PyTorch model itself, or use TSI or WorstCaseRotation."
            )
        # The traced graphs hold the settings, so they last until one changes.
        key = (repr(self), clouds[0].shape[-1], self._victim.generation)
        if self._runners[0] != key:
            self._runners = key, [Runner(s, self._victim, key[1]) for s in self._searches()]
        return num_classes

    def _fooled(self, prediction: np.ndarray, label: np.ndarray) -> np.ndarray:
        return (prediction == label) == self.targeted

    def _blank_findings(self, count: int) -> State:
        names = ("label", "clean_prediction", "prediction")
        return {
            **{name: np.zeros(count, np.int64) for name in names},
            "attacked": np.zeros(count, bool),
            "queries": np.ones(count, np.int64),
            **self._findings(self._unperturbed(count)),
        }

    def _result(self, x: Any, x_adv: Any, found: State) -> ResultT:
        success = found["attacked"] & self._fooled(found["prediction"], found["label"])
        found["saw_defense"] = self._victim.is_filtered or None
        return self.result_type(x_adv=inputs.like(x, x_adv), success=success, **found)

    def _first_state(self, clouds: Sequence[np.ndarray], labels: np.ndarray, faces: Faces) -> State:
        state = initial_state(labels, bool(self.targeted)) | self._unperturbed(len(labels))
        return state | self._context(clouds, faces)

    def _attack(
        self, originals: Originals, x_adv: list[np.ndarray], labels: np.ndarray, progress: tqdm
    ) -> State:
        """Searches clouds of one size, and writes the best attempts into the views `x_adv`."""
        state = self._first_state(originals.clouds, labels, originals.faces)
        prediction, checked_at = np.zeros_like(labels), np.full(len(labels), -1)
        pending = np.ones(len(labels), bool)

        def check(wanted: np.ndarray) -> None:
            rows = np.flatnonzero(wanted)
            for start in range(0, len(rows), self.batch_size):
                batch = rows[start : start + self.batch_size]
                best = {name: values[batch] for name, values in state.items()}
                attempts = self._perturb(tf.constant(originals.points(batch)), best).numpy()
                for row, attempt in zip(batch, attempts, strict=True):
                    x_adv[row][...] = attempt
                prediction[batch] = self._predict(x_adv, originals.faces, batch)
            state["queries"][rows] += 1
            checked_at[rows] = state["queries"][rows]

        def count_as_finished(rows: np.ndarray) -> None:
            if runner is not runners[-1]:
                rows = rows[state["found"][rows]]
            progress.update(np.count_nonzero(pending[rows]))
            pending[rows] = False

        runners, is_random = self._runners[1], self._victim.behaviour.random
        for runner in runners:
            state = runner.start(state)
            while True:
                runner.run(state, originals, self.batch_size, count_as_finished)
                check(state["found"] & (checked_at != state["queries"]))
                refuted = state["found"] & ~self._fooled(prediction, labels)
                if not refuted.any():
                    break
                is_random = True  # It may be: two calls on one cloud can agree by chance.
                state["found"][refuted] = False
                state["margin"][refuted] = state["cost"][refuted] = np.inf
                state["slack"][refuted] = np.clip(4 * state["slack"][refuted], *SLACK_RANGE)
        # A random victim passes a check sooner or later, so its verdict needs a draw of its own.
        check((checked_at != state["queries"]) | is_random)
        progress.update(np.count_nonzero(pending))
        return {"prediction": prediction, "queries": state["queries"] + 1, **self._findings(state)}

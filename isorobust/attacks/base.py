"""Everything about an attack that is not its algorithm."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, Self

import numpy as np
import tensorflow as tf
from tqdm.auto import tqdm

from isorobust import settings
from isorobust.attacks import inputs
from isorobust.attacks.checking import search_and_check
from isorobust.attacks.result import Result, ResultT
from isorobust.attacks.runner import Originals, Plan, Runner
from isorobust.attacks.search import Bounds, Search, State, initial_state
from isorobust.data.dataset import at_rows
from isorobust.devices import naming_batch_size
from isorobust.estimators.estimator import Faces, as_estimator
from isorobust.geometry.meshes import checked_faces_of_each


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
        # ART's own tools hand over clouds in the layout that the classifier declares.
        if isinstance(x, np.ndarray) and x.shape[1:] == self._victim.channels_first_shape:
            return self.run(x.swapaxes(1, 2), y, faces).x_adv.swapaxes(1, 2)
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
        found = self.untouched(len(clouds))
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
                    shapes = Originals(at_rows(clouds, rows), at_rows(faces, rows), self._victim)
                    group = shapes, at_rows(x_adv, rows), label[attacked], self.batch_size
                    state, verdict = search_and_check(self._plan(), *group, progress)
                    for name, values in (verdict | self._findings(state)).items():
                        found[name][rows] = values
        return self._result(x, x_adv, found)

    def plan(self, clouds: inputs.Clouds, faces: Faces) -> Plan:
        """For drivers such as the trainer. Refuses a victim or shapes that do not suit."""
        self._check_settings()
        if self.estimator not in (self._victim, self._victim.fn):
            self.__post_init__()
        self._victim.prepare(clouds, faces)
        self._victim.refresh()
        self._check_shapes(clouds, faces)
        if self.needs_gradient and not self._victim.has_gradients:
            raise ValueError(
                f"{type(self).__name__} needs gradients, and this model gives none. Pass the "
                "Keras or PyTorch model itself, or use TSI or WorstCaseRotation."
            )
        # The traced graphs hold the settings, so they last until one changes.
        columns = clouds[0].shape[-1]
        key = (repr(self), columns, self._traced_facts(), self._victim.passes)
        if self._runners[0] != key:
            self._runners = key, [Runner(s, self._victim, columns) for s in self._searches()]
        return self._plan()

    def untouched(self, count: int) -> State:
        """The fields of a result, but `x_adv` and `success`, before any cloud is attacked."""
        names = ("label", "clean_prediction", "prediction")
        return {
            **{name: np.zeros(count, np.int64) for name in names},
            "attacked": np.zeros(count, bool),
            "queries": np.ones(count, np.int64),
            **self._findings(self._unperturbed(count)),
        }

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

    def _check_shapes(self, clouds: inputs.Clouds, faces: Faces) -> None:
        """Refuses what this attack cannot work on."""

    def _bounds(self) -> Bounds:
        """The victim's `clip_values` for xyz, as rows that broadcast against `(N, 3)`."""
        if (values := self._victim.clip_values) is None:
            return None
        low, high = (np.atleast_2d(np.asarray(each, float))[:, :3] for each in values)
        return low, high

    def _traced_facts(self) -> Any:
        """What the searches hold beside the settings. If it changes, they are traced anew."""

    def _judge(self, x_adv: Any, faces: Faces, state: State) -> tuple[np.ndarray, Any]:
        """The unmodified model's class for each best attempt, and the passes that this took."""
        return self._victim.predict(x_adv, self.batch_size, faces), 1

    def _plan(self) -> Plan:
        return Plan(self._victim, self._runners[1], self._first_state, self._perturb, self._judge)

    def _inputs(self, x: Any, y: Any, faces: Any) -> tuple[inputs.Clouds, Faces, Any]:
        """The arguments of `run`, checked. Labels stay None if none are given."""
        self._check_settings()
        if self.targeted and y is None:
            raise ValueError("A targeted attack needs y, the class to reach for each cloud.")
        clouds = inputs.as_model_input(x)
        self._victim.reseed(self.seed)
        faces = checked_faces_of_each(inputs.on_host(faces), clouds)
        classes = self.plan(clouds, faces).victim.behaviour.num_classes if len(clouds) else None
        return clouds, faces, None if y is None else inputs.as_labels(y, len(clouds), classes)

    def _predict(self, clouds: Any, faces: Faces, rows: Any) -> np.ndarray:
        return self._victim.predict(at_rows(clouds, rows), self.batch_size, at_rows(faces, rows))

    def _fooled(self, prediction: np.ndarray, label: np.ndarray) -> np.ndarray:
        return (prediction == label) == self.targeted

    def _result(self, x: Any, x_adv: Any, found: State) -> ResultT:
        success = found["attacked"] & self._fooled(found["prediction"], found["label"])
        found["saw_defense"] = self._victim.is_filtered or None
        return self.result_type(x_adv=inputs.like(x, x_adv), success=success, **found)

    def _first_state(self, clouds: Sequence[np.ndarray], labels: np.ndarray, faces: Faces) -> State:
        state = initial_state(labels, bool(self.targeted), faces) | self._unperturbed(len(labels))
        return state | self._context(clouds, faces)

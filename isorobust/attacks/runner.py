"""The refilling runner: keeps a set of slots busy, since clouds finish at very different times."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from isorobust import devices
from isorobust.attacks.search import Search, State, select
from isorobust.distribution import Spread
from isorobust.estimators import Estimator, Feedback
from isorobust.estimators.estimator import Faces
from isorobust.estimators.graphs import NOT_COMPILABLE

STEPS_PER_VISIT = 8


class Originals:
    """Clean shapes of one size. Each one's neighbourhoods are found once, when first wanted."""

    def __init__(self, clouds: Sequence[np.ndarray], faces: Faces, victim: Estimator) -> None:
        self.clouds, self.faces = clouds, faces
        self._victim = victim
        self._found: dict[int, list[np.ndarray]] = {}

    def points(self, rows: Any) -> np.ndarray:
        return np.array([self.clouds[row] for row in rows], np.float64)

    def given(self, rows: np.ndarray, is_isometry: bool) -> list[np.ndarray]:
        """What the victim takes beside the points: faces, neighbourhoods or nothing."""
        if (faces := self._victim.faces_at(self.faces, rows)) or not is_isometry:
            return faces
        if new := [row for row in rows if row not in self._found]:
            found = self._victim.neighbourhoods(self.points(new).astype(np.float32))
            self._found |= {row: [part[i] for part in found] for i, row in enumerate(new)}
        return list(map(np.stack, zip(*(self._found[row] for row in rows), strict=True)))


class Runner:
    """Runs one search against one victim, on clouds with `columns` values per point.

    On a CPU the victim's pass is a graph of its own, compiled once for all searches, between the
    search's two small graphs. On an accelerator the three are compiled as one loop, which runs
    several steps between visits to the host.
    """

    def __init__(self, search: Search, victim: Estimator, columns: int) -> None:
        self.search = search
        self.victim = victim
        self._clouds = tf.TensorSpec((None, None, columns), tf.float64)
        fuses = devices.on_accelerator() and victim.in_graph
        self._fused = Spread(victim.team, self._steps) if fuses else None
        self._graphs: dict[str, Any] = {}

    def start(self, state: State) -> State:
        """The state of all clouds as this search begins."""
        state = state | {"step": np.zeros_like(state["step"])}
        return state | _arrays(self.search.start(_tensors(state)))

    def run(
        self,
        state: State,
        clouds: Originals,
        slots: int,
        on_finish: Callable[[np.ndarray], None],
    ) -> None:
        """Steps every cloud until it is done, writing into `state`."""
        waiting = np.flatnonzero(~self.search.done(_tensors(state)).numpy())
        active = waiting[:0]
        while len(active) or len(waiting):
            arrivals, waiting = np.split(waiting, [slots - len(active)])
            active = np.concatenate([active, arrivals])
            batch = {name: values[active] for name, values in state.items()}
            batch |= self.search.draw(batch)
            found = clouds.given(active, self.search.is_isometry)
            batch, done = self._advance(batch, [clouds.points(active), *found], slots)
            self.search.observe(batch)
            for name, values in batch.items():
                state[name][active] = values
            on_finish(active[done])
            active = active[~done]

    def _advance(self, state: State, inputs: list[Any], slots: int) -> tuple[State, np.ndarray]:
        """`inputs` are the clean clouds, and then what else the victim takes."""
        if self._fused:
            try:
                return self._fused(state, inputs, capacity=slots)
            except NOT_COMPILABLE:
                self._fused = None
        return _arrays(self.step(_tensors(state), list(map(tf.constant, inputs)), self._traced))

    def _steps(self, state: State, inputs: list[Any]) -> tuple[State, tf.Tensor]:
        def body(state: State, done: tf.Tensor) -> tuple[State, tf.Tensor]:
            stepped, now_done = self.step(state, inputs)
            return {
                name: select(done, state[name], stepped[name]) for name in state
            }, done | now_done

        return tf.while_loop(
            lambda _, done: ~tf.reduce_all(done),
            body,
            (state, tf.zeros_like(state["found"])),
            maximum_iterations=1 if self.search.host_steps else STEPS_PER_VISIT,
        )

    def step(
        self, state: State, inputs: list[Any], call: Callable[..., Any] = operator.call
    ) -> tuple[State, tf.Tensor]:
        """The state after one pass, and which clouds are then done."""
        clouds, *found = inputs
        attempt = call(self._propose, state, clouds)
        goal = state["label"], state["targeted"], self.search.needs_gradient
        feedback = self.victim.feedback(attempt, *goal, found, state["softness"])
        return call(self._update, state, clouds, *feedback)

    def _propose(self, state: State, clouds: tf.Tensor) -> tf.Tensor:
        return tf.cast(self.search.propose(state, clouds), tf.float32)

    def _update(self, state: State, clouds: tf.Tensor, *scores: Any) -> tuple[State, tf.Tensor]:
        margin, *others = (tf.cast(score, tf.float64) for score in scores)
        margin = tf.where(tf.math.is_nan(margin), tf.float64.max, margin + state["slack"])
        state = state | {"step": state["step"] + 1, "queries": state["queries"] + 1}
        state |= self.search.update(state, clouds, Feedback(margin, *others))
        return state, self.search.done(state)

    def _traced(self, function: Callable[..., Any], state: State, *others: tf.Tensor) -> Any:
        """Calls `function` through one trace, for any number of clouds and points."""
        if function.__name__ not in self._graphs:
            specs = [{name: any_rows(v, self.search.per_point) for name, v in state.items()}] + [
                tf.TensorSpec(self._clouds.shape[: value.shape.rank], value.dtype)
                for value in others
            ]
            graph = tf.function(function, autograph=False).get_concrete_function(*specs)
            self._graphs[function.__name__] = graph
        return self._graphs[function.__name__](state, *others)


class Plan(NamedTuple):
    """All that a driver needs of an attack.

    Attributes:
        runners: One for each search, in order.
        first_state: From clean shapes of one size, their labels and their faces.
        perturb: From the clean clouds and a state to the best attempts.
        judge: From best attempts, their faces and their state to the model's classes for them,
            and the passes that this took.
    """

    victim: Estimator
    runners: list[Runner]
    first_state: Callable[[Any, np.ndarray, Faces], State]
    perturb: Callable[[tf.Tensor, State], tf.Tensor]
    judge: Callable[[Any, Faces, State], tuple[np.ndarray, Any]]


def any_rows(value: tf.Tensor, per_point: bool = False) -> tf.TensorSpec:
    """For such tensors with any number of clouds and, if `per_point`, of points."""
    free = 2 if per_point and value.shape.rank == 3 else 1
    return tf.TensorSpec([None] * free + value.shape[free:], value.dtype)


def _tensors(state: State) -> State:
    return {name: tf.constant(values) for name, values in state.items()}


def _arrays(tensors: Any) -> Any:
    return tf.nest.map_structure(lambda tensor: tensor.numpy(), tensors)

"""The driver for training: an attack's searches as loops inside the caller's graph."""

from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from isorobust.attacks.runner import Plan, Runner
from isorobust.attacks.search import State, select
from isorobust.estimators.estimator import Faces


class InGraph:
    """Attacks one batch, with no refilling and no second check.

    What cannot compile stays on the host: call `start` before the graph and `observe` after it.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan, self.runners = plan, plan.runners
        self.compiles = plan.victim.in_graph
        # Found now, since a replica of a strategy could not check the route while it traces.
        turns = any(runner.search.is_isometry for runner in self.runners)
        self._finder = plan.victim.passes.finder if turns else None

    def start(
        self, clouds: np.ndarray, labels: np.ndarray, faces: Faces
    ) -> tuple[State, list[State]]:
        """The first state, and each search's random draws `(B, steps, ...)`."""
        draws = []
        for search in (runner.search for runner in self.runners):
            steps = search.host_steps
            drawn = search.draw({"step": np.zeros(steps * len(labels))})
            draws.append({k: v.reshape(len(labels), steps, *v.shape[1:]) for k, v in drawn.items()})
        state = self.plan.first_state(list(clouds), labels, faces)
        return state | {"exhaustive": np.ones(len(labels), bool)}, draws

    def __call__(
        self, clouds: tf.Tensor, faces: list[tf.Tensor], state: State, draws: list[State]
    ) -> tuple[tf.Tensor, State, list[State]]:
        """The best attempts, the last state, and what `observe` takes."""
        originals, histories = tf.cast(clouds, tf.float64), []
        faces = faces if self.plan.victim.takes_faces else []
        found = self._finder(clouds) if self._finder else []
        for runner, drawn in zip(self.runners, draws, strict=True):
            state = state | {"step": tf.zeros_like(state["step"])}
            state |= runner.search.start(state)
            inputs = [originals, *faces, *(found if runner.search.is_isometry else [])]
            state, history = _search(runner, state, inputs, drawn)
            histories.append(history)
        return tf.cast(self.plan.perturb(originals, state), clouds.dtype), state, histories

    def observe(self, histories: list[State]) -> None:
        """Lets searches that learn see every step."""
        for runner, history in zip(self.runners, histories, strict=True):
            runner.search.observe(history)


def _search(runner: Runner, state: State, inputs: list[Any], drawn: State) -> tuple[State, State]:
    """One search's last state and, if it draws on the host, all of its states, end to end."""
    search = runner.search

    def step(state: State, drawn: State) -> State:
        stepped, _ = runner.step(state | drawn, inputs)
        # The batch pays for the pass anyway, and among isometries it may find a worse one.
        idle = search.done(state) & (not search.is_isometry)
        return {
            name: tf.ensure_shape(select(idle, value, stepped[name]), value.shape)
            for name, value in state.items()
        }

    if drawn:
        by_step = {name: ops.swapaxes(v, 0, 1) for name, v in drawn.items()}
        history = tf.scan(step, by_step, state)
        steps = {k: tf.reshape(v, (-1, *v.shape[2:])) for k, v in history.items()}
        return {name: values[-1] for name, values in history.items()}, steps
    busy = lambda state: ~tf.reduce_all(search.done(state))  # noqa: E731
    return tf.while_loop(busy, lambda state: [step(state, {})], [state])[0], {}

"""A victim's passes by the fastest route that gives the unmodified model's logits."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from isorobust.devices import on_accelerator
from isorobust.distribution import Team
from isorobust.estimators.detection import Behaviour, Sample
from isorobust.estimators.feedback import Feedback, scores_of
from isorobust.estimators.graphs import Graph
from isorobust.estimators.victims import ArtVictim, Route, TensorFlowVictim, Victim

LEAST_PROBABILITY = float(np.finfo(np.float32).tiny)
LEAST_LOGIT = -1e30


class Passes:
    """What searches ask. Verdicts never come from here. Routes are checked on `sample`."""

    def __init__(self, victim: Victim, behaviour: Behaviour, sample: Sample, team: Team) -> None:
        self._victim, self._behaviour, self._sample = victim, behaviour, sample
        *shortcuts, plain = victim.routes()
        if behaviour.outputs == "labels" or behaviour.random:
            shortcuts = []
        self._route = next(filter(self._agrees, shortcuts), plain)
        # By the score whose gradient they give, and whether they take neighbourhoods.
        self._graphs: dict[tuple[str | None, bool], Callable[..., Any]] = {
            (score, given): functools.partial(self._pass, route, score)
            for score in (None, *Feedback._fields[:-1])
            for given, route in ((False, self._route), (True, victim.route_with))
        }
        if isinstance(victim, TensorFlowVictim):
            self._graphs = {key: Graph(run, True, team) for key, run in self._graphs.items()}

    def logits(self, clouds: tf.Tensor, *faces: tf.Tensor) -> tf.Tensor:
        self._victim.records_gradient = True
        return self._scores(self._route, clouds, *faces)

    def feedback(
        self, score: str | None, clouds: Any, goal: Sequence[Any], given: Sequence[Any]
    ) -> Feedback:
        """`goal` holds the arguments of `scores_of` after the logits."""
        run = self._graphs[score, bool(given) and not self._victim.mesh]
        return Feedback(*map(tf.convert_to_tensor, run(clouds, *goal, *given)))

    @functools.cached_property
    def has_gradients(self) -> bool:
        if not self._victim.differentiable or self._behaviour.outputs == "labels":
            return False
        try:
            cloud, *faces = (part[:1] for part in self._sample)
            goal = [np.zeros(1, kind) for kind in (np.int32, bool, np.float32)]
            self.feedback("margin", cloud, goal, faces)
        except LookupError:  # Also what TensorFlow raises for an operation with no gradient.
            return False
        return True

    @functools.cached_property
    def finder(self) -> Graph | None:
        """The victim's search for neighbours, if it has one that gives the unmodified logits."""
        victim = self._victim
        if not victim.has_neighbourhoods or self._behaviour.random:
            return None
        agrees = self._agrees(lambda x: victim.route_with(x, *victim.neighbourhoods(x)))
        return Graph(victim.neighbourhoods, compiled=True) if agrees else None

    def _agrees(self, route: Route) -> bool:
        def output(clouds: tf.Tensor, *faces: tf.Tensor) -> tf.Tensor:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(clouds)
                values, before_softmax = route(clouds, *faces)
            if before_softmax:
                tape.gradient(values, clouds)  # Opening a call can break a custom gradient.
            return tf.nn.softmax(values) if before_softmax else values

        with tf.init_scope():
            try:
                found = Graph(output, compiled=False)(*self._sample)
            except Exception:  # A shortcut may fail in any way: the model then runs as it is.
                return False
            return are_close(found, self._victim.predict(*self._sample))

    def _pass(self, route: Route, score: str | None, *inputs: Any) -> tuple[tf.Tensor, ...]:
        clouds, labels, targeted, softness, *given = map(tf.convert_to_tensor, inputs)
        if isinstance(self._victim, ArtVictim):  # It would need a backward pass for each rival.
            softness = tf.zeros_like(softness)
        self._victim.records_gradient = bool(score)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            if score:
                tape.watch(clouds)
            scores = self._scores(route, clouds, *given)
            if self._behaviour.outputs == "labels":
                # Two classes are all that the margin needs: the label, and the rest.
                is_label = tf.cast(tf.reshape(scores, [-1]), tf.int32) == labels
                scores, labels = tf.one_hot(tf.cast(is_label, tf.int32), 2), tf.ones_like(labels)
            # Within a graph, a foreign model's output has no known shape.
            named = scores_of(tf.ensure_shape(scores, (None, None)), labels, targeted, softness)
        if not score:
            return *named.values(), clouds[:, :0]
        if (slope := tape.gradient(named[score], clouds)) is None:
            raise LookupError("No gradient reaches the clouds.")
        slope = tf.ensure_shape(tf.convert_to_tensor(slope), clouds.shape)
        return *named.values(), tf.where(tf.math.is_finite(slope), slope, 0.0)

    def _scores(self, route: Route, clouds: tf.Tensor, *given: Any) -> tf.Tensor:
        values, before_softmax = route(clouds, *given)
        if self._behaviour.outputs == "probabilities" and not before_softmax:
            return tf.math.log(tf.maximum(values, LEAST_PROBABILITY))
        return tf.maximum(values, LEAST_LOGIT)


def are_close(found: np.ndarray, expected: np.ndarray) -> bool:
    share = 1e-2 if on_accelerator() else 1e-4  # A GPU's TF32 products are coarse.
    tolerance = share * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return found.shape == expected.shape and np.allclose(found, expected, 0, tolerance)

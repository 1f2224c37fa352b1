"""A victim's passes by the fastest route that gives the unmodified model's logits."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from isorobust.devices import naming_batch_size, on_accelerator
from isorobust.distribution import Team
from isorobust.estimators.behaviour import Behaviour, variants
from isorobust.estimators.feedback import Feedback, scorer
from isorobust.estimators.notes import Notes
from isorobust.estimators.softmax import ACTIVATIONS
from isorobust.estimators.victims import ArtVictim, Route, Sample, TensorFlowVictim, Victim

LEAST_PROBABILITY = float(np.finfo(np.float32).tiny)
LEAST_LOGIT = -1e30
# The margin between a probability of 1 and one that has underflowed.
SATURATED_MARGIN = -np.log(LEAST_PROBABILITY) - 0.01
SATURATED = (
    "The model's probabilities are exactly 0 or 1 for some clouds, and its logits are out of "
    "reach. The search has no slope to follow there, so the model may look more robust than it "
    "is. Pass a model that returns logits."
)
ZERO_GRADIENT = (
    "The model's gradient is zero or not finite for some clouds. Gradient steps cannot move "
    "those, so the model may look more robust than it is."
)


class Passes:
    """Forward and backward passes for the search, whose shortcuts are checked on `sample`.

    Success is never judged by these, but by the user's unmodified model.
    """

    def __init__(
        self, victim: Victim, behaviour: Behaviour, sample: Sample, team: Team, notes: Notes
    ) -> None:
        self._victim, self._behaviour, self._sample, self._notes = victim, behaviour, sample, notes
        *shortcuts, plain = victim.routes(sample)
        if behaviour.outputs == "labels":
            shortcuts = []
        elif behaviour.random:
            # Two of its outputs never agree. The rewrite only saves time, so it is left out.
            shortcuts = [] if victim.is_rewritten else shortcuts
        self._route = next(filter(self._agrees, shortcuts), plain)
        self._takes_logarithms = False
        # By the score whose gradient they give, and whether they take neighbourhoods.
        self._graphs: dict[tuple[str | None, bool], Callable[..., Any]] = {
            (score, given): functools.partial(self._pass, route, score)
            for score in (None, *Feedback._fields[:-1])
            for given, route in ((False, self._route), (True, victim.route_with))
        }
        if isinstance(victim, TensorFlowVictim):
            self._graphs = {key: victim.graph(run, True, team) for key, run in self._graphs.items()}

    def logits(self, clouds: tf.Tensor, *faces: tf.Tensor) -> tf.Tensor:
        self._victim.records_gradient = True
        return self._victim.run_route(functools.partial(self._scores, self._route), clouds, *faces)

    def feedback(
        self, score: str | None, clouds: Any, goal: Sequence[Any], given: Sequence[Any]
    ) -> Feedback:
        """`goal` holds the arguments of `scores_of` after the logits."""
        found = self._feedback(score, clouds, goal, given)
        if not tf.inside_function():
            # The gap in probability is flat wherever the model is confident, and that is no fault.
            self._warn_if_flat(found, has_gradient=score in ("margin", "odds"))
        return Feedback(*map(tf.convert_to_tensor, found))

    def _feedback(
        self, score: str | None, clouds: Any, goal: Sequence[Any], given: Sequence[Any]
    ) -> Feedback:
        run = self._graphs[score, bool(given) and not self._victim.mesh]
        return Feedback(*self._victim.run_route(run, clouds, *goal, *given))

    def _warn_if_flat(self, found: Feedback, has_gradient: bool) -> None:
        margin = np.asarray(found.margin)
        if self._takes_logarithms and (margin > SATURATED_MARGIN).any():
            self._notes.warn(SATURATED)
        elif has_gradient and ((margin > 0) & ~np.any(found.gradient, axis=(1, 2))).any():
            self._notes.warn(ZERO_GRADIENT)

    @functools.cached_property
    def has_gradients(self) -> bool:
        if not self._victim.differentiable or self._behaviour.outputs == "labels":
            return False
        if cause := self._why_no_gradients():
            self._notes.warn(
                f"The model gives no gradients ({cause}). Attacks that need them cannot run, and "
                "the others search without, which may be weaker."
            )
        return not cause

    def _why_no_gradients(self) -> str | None:
        goal = [np.zeros(1, kind) for kind in (np.int32, bool, np.float32)]
        margins = set()
        for sample in variants(self._sample, (1, 0.1)):
            cloud, *faces = (part[:1] for part in sample)
            try:
                with self._victim.guard.probing(), naming_batch_size(1):
                    found = self._feedback("margin", cloud, goal, faces)
            except MemoryError:
                raise
            except Exception as error:  # Each framework has its own ways to lack a gradient.
                lines = str(error).strip().splitlines() or [type(error).__name__]
                return lines[0][:200].rstrip(".")
            if np.any(found.gradient):
                return None
            margins.add(float(found.margin[0]))
        # For a model whose scores never change, such as a new one, zero is the true gradient.
        return "they are zero or not finite on every cloud tried" if len(margins) > 1 else None

    @functools.cached_property
    def finder(self) -> Callable[..., Any] | None:
        """The victim's search for neighbours, if it has one that gives the unmodified logits."""
        victim = self._victim
        if not victim.has_neighbourhoods or self._behaviour.random:
            return None
        assert isinstance(victim, TensorFlowVictim)
        agrees = self._agrees(lambda x: victim.route_with(x, *victim.neighbourhoods(x)))
        return victim.graph(victim.neighbourhoods, compiled=True) if agrees else None

    def _agrees(self, route: Route) -> bool:
        def output(clouds: tf.Tensor, *faces: tf.Tensor) -> tf.Tensor:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(clouds)
                values, activation = route(clouds, *faces)
            if activation:
                tape.gradient(values, clouds)  # Opening a call can break a custom gradient.
            return ACTIVATIONS[activation](values) if activation else values

        victim = self._victim
        assert isinstance(victim, TensorFlowVictim)
        with tf.init_scope(), victim.guard.probing():
            try:
                found = np.asarray(victim.run(victim.graph(output), *self._sample))
            except Exception:  # A shortcut may fail in any way: the model then runs as it is.
                return False
            expected = victim.probe(*self._sample)
        found = found.reshape(expected.shape) if found.size == expected.size else found
        return (
            found.shape == expected.shape if self._behaviour.random else are_close(found, expected)
        )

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
                # Two classes are all that the margin needs: the rest, and the label. A sigmoid
                # that passed for labels shows its slope in the fractions.
                miss = tf.minimum(tf.abs(tf.reshape(scores, [-1]) - tf.cast(labels, tf.float32)), 1)
                scores, labels = tf.stack([miss, 1 - miss], axis=1), tf.ones_like(labels)
        *named, upstream = scorer(score)(scores, labels, targeted, softness)
        if not score:
            return *named, clouds[:, :0]
        if (slope := tape.gradient(scores, clouds, upstream)) is None:
            raise LookupError("none reaches the clouds")
        slope = tf.ensure_shape(tf.convert_to_tensor(slope), clouds.shape)
        return *named, tf.where(tf.math.is_finite(slope), slope, 0.0)

    def _scores(self, route: Route, clouds: tf.Tensor, *given: Any) -> tf.Tensor:
        values, activation = route(clouds, *given)
        self._takes_logarithms = self._behaviour.outputs == "probabilities" and not activation
        if self._behaviour.one_score:
            values = tf.reshape(values, [-1])
            values = tf.stack(
                [1 - values if self._takes_logarithms else tf.zeros_like(values), values], 1
            )
        if self._takes_logarithms:
            return tf.math.log(tf.maximum(values, LEAST_PROBABILITY))
        return tf.maximum(values, LEAST_LOGIT)


def are_close(found: np.ndarray, expected: np.ndarray) -> bool:
    share = 1e-2 if on_accelerator() else 1e-4  # A GPU's TF32 products are coarse.
    tolerance = share * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return found.shape == expected.shape and np.allclose(found, expected, 0, tolerance)

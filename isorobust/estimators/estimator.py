"""The one place where an attack meets its victim."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from isorobust import storage
from isorobust.data.dataset import same_size_groups
from isorobust.devices import naming_batch_size, on_accelerator
from isorobust.distribution import Team
from isorobust.estimators.detection import Behaviour, connect, observe
from isorobust.estimators.faces import faces_input
from isorobust.estimators.feedback import Feedback, scores_of
from isorobust.estimators.graphs import Graph
from isorobust.estimators.victims import Function, Route, TensorFlowVictim, Victim
from isorobust.geometry.meshes import SharedFaces, checked_faces_of_each

# Checked triangles for each shape, or None for clouds.
Faces = Sequence[np.ndarray] | None
FRAMEWORKS = ("tensorflow", "torch", "art", "numpy")
OUTPUTS = ("logits", "probabilities", "labels")
LEAST_PROBABILITY = float(np.finfo(np.float32).tiny)
LEAST_LOGIT = -1e30


class Estimator:
    """A classifier of clouds `(B, N, D)` as attacks need it.

    Attacks make one for themselves. Make your own to state what would otherwise be detected from
    the first clouds, or to share one victim's compiled graphs between attacks.

    Args:
        fn: A Keras model, a `tf.function`, a `torch.nn.Module`, an ART classifier, or a function.
            A mesh classifier has a parameter named `faces`, or in Keras a second input.
        framework: `"tensorflow"`, `"torch"`, `"art"` or `"numpy"`.
        outputs: `"logits"` (also for log-probabilities), `"probabilities"` or `"labels"`.
        channels_first: Whether `fn` takes `(B, D, N)`. Your own arrays stay `(B, N, D)`.
        preprocess: Applied to clouds `(B, N, D)` before `fn`, and attacked with it. It takes and
            returns tensors of the victim's framework; for an ART classifier, of TensorFlow.

    >>> heights = Estimator(lambda x: x[:, :, 2].mean(axis=1) > 0, outputs="labels")
    >>> heights.predict(np.ones((2, 5, 3)))
    array([1, 1])
    """

    def __init__(
        self,
        fn: Any,
        *,
        framework: str | None = None,
        outputs: str | None = None,
        channels_first: bool | None = None,
        preprocess: Function | None = None,
    ) -> None:
        if keras.backend.backend() != "tensorflow":
            raise RuntimeError("Attacks run on TensorFlow: set KERAS_BACKEND=tensorflow.")
        for name, value, known in (
            ("framework", framework, FRAMEWORKS),
            ("outputs", outputs, OUTPUTS),
        ):
            if value is not None and value not in known:
                raise ValueError(f"{name} must be one of {', '.join(known)}, not {value!r}.")
        self.fn, self.team = fn, Team.of(fn)
        self._connect = connect(fn, framework, channels_first, preprocess)
        self._outputs, self._mesh = outputs, faces_input(fn)
        layers = fn._flatten_layers() if isinstance(fn, keras.Layer) else []
        # Whether clouds pass through a defence such as `SOR` on their way in.
        self.is_filtered = any(hasattr(part, "filters_input") for part in (preprocess, *layers))
        self._behaviour: Behaviour | None = None
        # How often the graphs have gone stale, for those who hold them within their own.
        self.generation = 0

    def prepare(self, clouds: Any, faces: Any = None) -> Behaviour:
        """Finds out, from the first shapes it gets, how to call the victim."""
        if faces is None and self._mesh and self._mesh.required:
            raise ValueError("This model classifies meshes, so it needs `faces`.")
        mesh = None if faces is None else self._mesh
        if self._behaviour is None or (mesh is None) != (self._victim.mesh is None):
            self._behaviour, shared = None, False
            # A mesh comes twice, so that faces (B, F, 3) cannot pass for (F, 3) by broadcasting.
            alike = len(clouds) > 1 and not mesh and len(clouds[0]) == len(clouds[1])
            pair = clouds[:2] if alike else [clouds[0]] * (2 if mesh else 1)
            self._sample = [np.array(pair, np.float32)]
            if mesh:
                faces = checked_faces_of_each(faces, clouds)
                self._sample.append(np.array([faces[0]] * 2))
                shared = isinstance(faces, SharedFaces)
            self._victim: Victim = self._connect(self._sample, mesh, shared)
            self._behaviour = observe(self._victim, self._sample, self._outputs)
            self._forget()
        return self._behaviour

    def refresh(self) -> None:
        """Drops the graphs of a Python function that has changed since they were traced.

        Variables are read live, but an array or another model in a function's closure is not.
        """
        if not self.in_graph or self._victim.is_own_graph or self.behaviour.random:
            return
        if not _close(self._traced(*self._sample), self._victim.predict(*self._sample)):
            self._forget()

    def settle(self) -> None:
        """Chooses the routes now, which a replica of a strategy could not do while it traces."""
        _ = self._passes, self._finder

    def _forget(self) -> None:
        self.generation += 1
        for name in "_traced", "_route", "_passes", "_finder", "has_gradients":
            vars(self).pop(name, None)

    @property
    def takes_faces(self) -> bool:
        """Whether the model is a mesh classifier."""
        return self._mesh is not None

    @property
    def behaviour(self) -> Behaviour:
        """What `prepare` found."""
        if self._behaviour is None:
            raise RuntimeError("This estimator has seen no clouds yet: call prepare(clouds).")
        return self._behaviour

    def predict(self, clouds: Any, batch_size: int = 32, faces: Any = None) -> np.ndarray:
        """The class `(B,)` that the user's own, unmodified model gives each shape."""
        predictions = np.zeros(len(clouds), np.int64)
        if not len(clouds):
            return predictions
        faces = checked_faces_of_each(faces if self.takes_faces else None, clouds)
        gives_labels = self.prepare(clouds, faces).outputs == "labels"
        for rows in self.groups(clouds, faces, batch_size):
            batch = np.array([clouds[row] for row in rows], np.float32)
            with naming_batch_size(batch_size):
                output = self._unmodified(batch, *self.faces_at(faces, rows))
            if np.isnan(output).any():
                raise ValueError("The model returns NaN for a cloud with finite coordinates.")
            predictions[rows] = output.reshape(-1) if gives_labels else output.argmax(axis=1)
        return predictions

    def groups(self, clouds: Any, faces: Faces, limit: int) -> Iterator[np.ndarray]:
        """Indices of shapes that the victim can take in one batch, at most `limit` at a time."""
        if faces is None or not (mesh := self._victim.mesh):
            return same_size_groups(clouds, limit)
        kinds = (hash(each.tobytes()) if mesh.shared else len(each) for each in faces)
        return same_size_groups(clouds, limit, kinds)

    def faces_at(self, faces: Faces, rows: Any) -> list[np.ndarray]:
        """What a mesh classifier takes beside the vertices of these rows. For others, nothing."""
        return [np.array([faces[row] for row in rows])] if faces and self.takes_faces else []

    def logits(self, clouds: Any, faces: Any = None) -> tf.Tensor:
        """Logits `(B, C)` by the fast route, differentiable if the victim is.

        Behind probabilities that hide their logits, these are the logarithms. `faces` are
        `(B, F, 3)`.
        """
        if not tf.is_symbolic_tensor(clouds):
            self.prepare(clouds, faces)
        if self.behaviour.outputs == "labels":
            raise ValueError("The model returns labels, so it has no logits.")
        self._victim.records_gradient = True
        given = [tf.cast(faces, tf.int32)] if self._victim.mesh else []
        return self._scores(self._route, tf.cast(clouds, tf.float32), *given)

    def feedback(
        self, clouds: Any, labels: Any, targeted: Any, gradient: bool | str, given: Any = ()
    ) -> Feedback:
        """One pass over float32 clouds, with an int32 label and a bool `targeted` for each.

        `gradient` names the score to differentiate, and True means the margin. `given` are a mesh
        classifier's faces, or the neighbourhoods of the same clouds before an isometry.
        """
        score = "margin" if gradient is True else gradient or None
        run = self._passes[score, bool(given) and not self._victim.mesh]
        return Feedback(*map(tf.convert_to_tensor, run(clouds, labels, targeted, *given)))

    def neighbourhoods(self, clouds: Any) -> list[Any]:
        """What the victim finds in float32 clouds and no isometry changes. For most, nothing."""
        return self._finder(clouds) if self._finder else []

    def fingerprint(self, clouds: Any, faces: Faces = None) -> str:
        """A digest of the weights and of the answers on these shapes, to tell models apart."""
        weights, answers = self._victim.weights(), []
        for row in range(0 if self.behaviour.random else len(clouds)):
            inputs = np.asarray(clouds[row][None], np.float32), *self.faces_at(faces, [row])
            answer = np.asarray(self._unmodified(*inputs), float)
            # The last digits of a score differ between machines, and the weights say more.
            answers.append(answer.argmax(axis=-1) if weights else answer.round(3))
        return storage.fingerprint([*weights, *answers])

    @functools.cached_property
    def has_gradients(self) -> bool:
        """Whether gradients reach the clouds."""
        if not self._victim.differentiable or self.behaviour.outputs == "labels":
            return False
        try:
            cloud, *faces = (part[:1] for part in self._sample)
            self.feedback(cloud, np.zeros(1, np.int32), np.zeros(1, bool), True, faces)
        except LookupError:  # Also what TensorFlow raises for an operation with no gradient.
            return False
        return True

    @property
    def in_graph(self) -> bool:
        """Whether the victim is a TensorFlow graph, and so can join a compiled loop."""
        return isinstance(self._victim, TensorFlowVictim)

    def _unmodified(self, *inputs: np.ndarray) -> np.ndarray:
        return (self._traced if self._victim.is_own_graph else self._victim.predict)(*inputs)

    @functools.cached_property
    def _traced(self) -> Graph:
        assert isinstance(self._victim, TensorFlowVictim)
        return Graph(self._victim.output, compiled=False)

    @functools.cached_property
    def _route(self) -> Route:
        """The fastest route whose logits agree with the unmodified model's."""
        *shortcuts, plain = self._victim.routes()
        if self.behaviour.outputs == "labels" or self.behaviour.random:
            return plain
        with tf.init_scope():
            return next((route for route in shortcuts if self._agrees(route)), plain)

    def _agrees(self, route: Route) -> bool:
        def output(clouds: tf.Tensor, *faces: tf.Tensor) -> tf.Tensor:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(clouds)
                values, before_softmax = route(clouds, *faces)
            if before_softmax:
                tape.gradient(values, clouds)  # Opening a call can break a custom gradient.
            return tf.nn.softmax(values) if before_softmax else values

        try:
            found = Graph(output, compiled=False)(*self._sample)
        except Exception:  # A shortcut may fail in any way: the model then runs as it is.
            return False
        return _close(found, self._victim.predict(*self._sample))

    @functools.cached_property
    def _finder(self) -> Graph | None:
        """The victim's search for neighbours, if it has one that gives the unmodified logits."""
        victim = self._victim
        if not victim.has_neighbourhoods or self.behaviour.random:
            return None
        with tf.init_scope():
            agrees = self._agrees(lambda x: victim.route_with(x, *victim.neighbourhoods(x)))
        return Graph(victim.neighbourhoods, compiled=True) if agrees else None

    @functools.cached_property
    def _passes(self) -> dict[tuple[str | None, bool], Callable[..., Any]]:
        """By the score whose gradient they give, and whether they take neighbourhoods."""
        passes = {
            (gradient, given): functools.partial(self._pass, route, gradient)
            for gradient in (None, *Feedback._fields[:-1])
            for given, route in ((False, self._route), (True, self._victim.route_with))
        }
        if self.in_graph:
            return {key: Graph(run, True, self.team) for key, run in passes.items()}
        return dict(passes)

    def _pass(
        self,
        route: Route,
        gradient: str | None,
        clouds: Any,
        labels: Any,
        targeted: Any,
        *found: Any,
    ) -> tuple[tf.Tensor, ...]:
        clouds, labels = tf.convert_to_tensor(clouds), tf.convert_to_tensor(labels)
        self._victim.records_gradient = bool(gradient)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            if gradient:
                tape.watch(clouds)
            scores = self._scores(route, clouds, *found)
            if self.behaviour.outputs == "labels":
                # Two classes are all that the margin needs: the label, and the rest.
                is_label = tf.cast(tf.reshape(scores, [-1]), tf.int32) == labels
                scores, labels = tf.one_hot(tf.cast(is_label, tf.int32), 2), tf.ones_like(labels)
            # Within a graph, a foreign model's output has no known shape.
            named = scores_of(tf.ensure_shape(scores, (None, None)), labels, targeted)
        if not gradient:
            return *named.values(), clouds[:, :0]
        if (slope := tape.gradient(named[gradient], clouds)) is None:
            raise LookupError("No gradient reaches the clouds.")
        slope = tf.ensure_shape(tf.convert_to_tensor(slope), clouds.shape)
        return *named.values(), tf.where(tf.math.is_finite(slope), slope, 0.0)

    def _scores(self, route: Route, clouds: tf.Tensor, *found: Any) -> tf.Tensor:
        values, before_softmax = route(clouds, *found)
        if self.behaviour.outputs == "probabilities" and not before_softmax:
            return tf.math.log(tf.maximum(values, LEAST_PROBABILITY))
        return tf.maximum(values, LEAST_LOGIT)


def _close(found: np.ndarray, expected: np.ndarray) -> bool:
    share = 1e-2 if on_accelerator() else 1e-4  # A GPU's TF32 products are coarse.
    tolerance = share * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return found.shape == expected.shape and np.allclose(found, expected, 0, tolerance)


def as_estimator(victim: Any) -> Estimator:
    """`victim` itself if it is an `Estimator`, and otherwise a new one around it."""
    return victim if isinstance(victim, Estimator) else Estimator(victim)

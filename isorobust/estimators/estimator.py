"""The one place where an attack meets its victim."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from isorobust import settings, storage
from isorobust.data.dataset import at_rows, same_size_groups
from isorobust.devices import naming_batch_size
from isorobust.distribution import Team
from isorobust.estimators.batching import Batching
from isorobust.estimators.behaviour import Behaviour, observe, sample_of
from isorobust.estimators.detection import Connector, declares_channels_first
from isorobust.estimators.faces import faces_input
from isorobust.estimators.feedback import Feedback
from isorobust.estimators.guard import Guard
from isorobust.estimators.loading import require_tensorflow_backend
from isorobust.estimators.notes import Notes
from isorobust.estimators.outputs import OutputKey, as_array
from isorobust.estimators.passes import Passes, are_close
from isorobust.estimators.victims import Function, TensorFlowVictim, Victim
from isorobust.geometry.meshes import SharedFaces, checked_faces_of_each

# Checked triangles for each shape, or None for clouds.
Faces = Sequence[np.ndarray] | None
FRAMEWORKS = ("tensorflow", "torch", "art", "numpy")
OUTPUTS = ("logits", "probabilities", "labels")


class Estimator:
    """A classifier of clouds `(B, N, D)` as attacks need it.

    Attacks make one for themselves. Make your own to state what would otherwise be detected from
    the first clouds, or to share one victim's compiled graphs between attacks.

    Args:
        fn: A Keras model, a `tf.function`, a `torch.nn.Module`, an ART classifier, or a function.
            A mesh classifier has a parameter named `faces`, or in Keras a second input.
        framework: `"tensorflow"`, `"torch"`, `"art"` or `"numpy"`.
        outputs: `"logits"` (also for log-probabilities), `"probabilities"` or `"labels"`. A
            single logit or probability for each cloud is that of class 1, of two classes.
        output_key: The index or key of the class scores, if `fn` returns several outputs. For
            nested outputs, a tuple of them.
        channels_first: Whether `fn` takes `(B, D, N)`. Your own arrays stay `(B, N, D)`.
        preprocess: Applied to clouds `(B, N, D)` before `fn`, and attacked with it. It takes and
            returns tensors of the victim's framework; for an ART classifier, of TensorFlow.

    Raises:
        TypeError: If `fn` is none of these.
        ValueError: If an argument is unknown, or Keras' back end is not TensorFlow.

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
        output_key: OutputKey | None = None,
        channels_first: bool | None = None,
        preprocess: Function | None = None,
    ) -> None:
        require_tensorflow_backend()
        settings.require(settings.choice(None, *FRAMEWORKS), framework=framework)
        settings.require(settings.choice(None, *OUTPUTS), outputs=outputs)
        self.fn, self.preprocess, self.team = fn, preprocess, Team.of(fn)
        self._notes = Notes()
        self._guard = Guard(fn, preprocess, notes=self._notes)
        self._connector = Connector(
            fn, framework, channels_first, preprocess, output_key, self._guard
        )
        self._outputs, self._mesh = outputs, faces_input(fn)
        layers = fn._flatten_layers() if isinstance(fn, keras.Layer) else []
        # Whether clouds pass through a defence such as `SOR` on their way in.
        self.is_filtered = any(hasattr(part, "filters_input") for part in (preprocess, *layers))
        self._behaviour: Behaviour | None = None

    def prepare(self, clouds: Any, faces: Any = None) -> Behaviour:
        """Finds out, from the first shapes it gets, how to call the victim."""
        if faces is None and self._mesh and self._mesh.required:
            raise ValueError("This model classifies meshes, so it needs `faces`.")
        mesh = None if faces is None else self._mesh
        if self._behaviour is None or (mesh is None) != (self._victim.mesh is None):
            self._behaviour, shared = None, False
            alike = len(clouds) > 1 and not mesh and len(clouds[0]) == len(clouds[1])
            self._sample = [sample_of(clouds[: 2 if alike else 1])]
            if mesh:
                faces = checked_faces_of_each(faces, clouds)
                self._sample.append(np.array([faces[0]] * 2))
                shared = isinstance(faces, SharedFaces)
            self._guard.find_networks()
            self._victim: Victim = self._connector.find(self._sample, mesh, shared)
            self._behaviour = observe(self._victim, self._sample, self._outputs, self._notes)
            self._forget()
            self._try_tracing()
            for note in self._victim.notes():
                self._notes.add(note)
        return self._behaviour

    def _try_tracing(self) -> None:
        """A model that reads its tensors' values, as under `run_eagerly`, has to stay eager."""
        if self._victim.is_traced:
            try:
                self._traced_output()
            except Exception:  # It ran eagerly, so tracing is to blame.
                self._victim.is_traced = False

    def _traced_output(self) -> np.ndarray:
        with self._guard.probing():
            return as_array(self._victim.run(self._traced, *self._sample))

    def refresh(self) -> None:
        """Drops the graphs of a Python function that has changed since they were traced.

        Variables are read live, but an array or another model in a function's closure is not.
        """
        self._guard.find_networks()
        if not self._victim.is_traced or self._victim.is_own_graph or self.behaviour.random:
            return
        if not are_close(self._traced_output(), self._victim.probe(*self._sample)):
            self._forget()

    def _forget(self) -> None:
        for name in "_traced", "passes":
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

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on what has been found out about the model so far, and what was done."""
        return tuple(self._notes)

    @property
    def clip_values(self) -> tuple[np.ndarray, np.ndarray] | None:
        """An ART classifier's least and greatest inputs, which broadcast against `(N, D)`."""
        if not hasattr(self.fn, "nb_classes") or getattr(self.fn, "clip_values", None) is None:
            return None
        # ART's bounds broadcast against the classifier's own layout, maybe with a batch axis.
        bounds = (np.atleast_2d(bound) for bound in self.fn.clip_values)
        low, high = (bound.reshape(bound.shape[-2:]) for bound in bounds)
        swapped = self._victim.channels_first if self._behaviour else self._connector.layouts()[0]
        return (low.T, high.T) if swapped else (low, high)

    @property
    def channels_first_shape(self) -> tuple[int, int] | None:
        """A channels-first ART classifier's `input_shape`: ART's tools hand over such clouds."""
        return tuple(self.fn.input_shape) if declares_channels_first(self.fn) else None

    def reseed(self, seed: int) -> None:
        """Makes the draws of a model that samples follow from `seed`, fresh in each pass."""
        self._guard.reseed(seed)

    def scores(self, clouds: Any, batch_size: int = 32, faces: Any = None) -> np.ndarray:
        """What the user's own, unmodified model returns for each shape.

        Args:
            clouds: `(B, N, D)`, or a list of clouds of any sizes.
            batch_size: The most clouds that the model gets at once.
            faces: For a mesh classifier: triangles `(F, 3)` that all share, or those of each.

        Returns:
            Scores `(B, C)`, or labels `(B,)` if the model gives only those. A single logit `z`
            becomes `(0, z)`, and a single probability `p` becomes `(1 - p, p)`.

        Raises:
            ValueError: If the model fails, returns NaN, or its output is ambiguous.

        >>> Estimator(lambda x: x.max(axis=1)).scores(np.ones((1, 5, 3)))
        array([[1., 1., 1.]])
        """
        if not len(clouds):
            return np.zeros(0, np.int64)
        faces = checked_faces_of_each(faces if self.takes_faces else None, clouds)
        classes = self.prepare(clouds, faces).num_classes
        scores = np.zeros((len(clouds), classes)) if classes else np.zeros(len(clouds), np.int64)
        for rows in self.groups(clouds, faces, batch_size):
            batch = np.array(at_rows(clouds, rows), np.float32)
            with naming_batch_size(batch_size):
                output = self._unmodified(batch, *self.faces_at(faces, rows))
            scores[rows] = self.behaviour.read(output)
        return scores

    def predict(self, clouds: Any, batch_size: int = 32, faces: Any = None) -> np.ndarray:
        """The class `(B,)` that the user's own, unmodified model gives each shape."""
        scores = self.scores(clouds, batch_size, faces)
        return scores.argmax(axis=1) if scores.ndim == 2 else scores

    def groups(self, clouds: Any, faces: Faces, limit: int) -> Iterator[np.ndarray]:
        """Indices of shapes that the victim can take in one batch, at most `limit` at a time."""
        if faces is None or not (mesh := self._victim.mesh):
            return same_size_groups(clouds, limit)
        kinds = (hash(each.tobytes()) if mesh.shared else len(each) for each in faces)
        return same_size_groups(clouds, limit, kinds)

    def faces_at(self, faces: Faces, rows: Any) -> list[np.ndarray]:
        """What a mesh classifier takes beside the vertices of these rows. For others, nothing."""
        return [np.array(at_rows(faces, rows))] if faces and self.takes_faces else []

    def logits(self, clouds: Any, faces: Any = None) -> tf.Tensor:
        """Logits `(B, C)` by the fast route, differentiable if the victim is.

        Behind probabilities that hide their logits, these are the logarithms. `faces` are
        `(B, F, 3)`.
        """
        if not tf.is_symbolic_tensor(clouds):
            self.prepare(clouds, faces)
        if self.behaviour.outputs == "labels":
            raise ValueError("The model returns labels, so it has no logits.")
        given = [tf.cast(faces, tf.int32)] if self._victim.mesh else []
        return self.passes.logits(tf.cast(clouds, tf.float32), *given)

    def feedback(
        self,
        clouds: Any,
        labels: Any,
        targeted: Any,
        gradient: bool | str,
        given: Any = (),
        softness: Any = None,
    ) -> Feedback:
        """One pass over float32 clouds, with an int32 label and a bool `targeted` for each.

        `gradient` names the score to differentiate, and True means the margin. `given` are a mesh
        classifier's faces, or the neighbourhoods of the same clouds before an isometry. With
        `softness` `(B,)`, the margin's gradient also feels the rivals within about so many logits.
        """
        score = "margin" if gradient is True else gradient or None
        softness = tf.zeros_like(labels) if softness is None else softness
        goal = labels, targeted, tf.cast(softness, tf.float32)
        return self.passes.feedback(score, clouds, goal, given)

    def neighbourhoods(self, clouds: Any) -> list[Any]:
        """What the victim finds in float32 clouds and no isometry changes. For most, nothing."""
        return self.passes.finder(clouds) if self.passes.finder else []

    def fingerprint(self, clouds: Any, faces: Faces = None) -> str:
        """A digest of the weights and of the answers on these shapes, to tell models apart."""
        weights, answers = self._victim.weights(), []
        for row in range(0 if self.behaviour.random else len(clouds)):
            inputs = np.asarray(clouds[row][None], np.float32), *self.faces_at(faces, [row])
            answer = np.atleast_2d(self.behaviour.read(self._unmodified(*inputs)).astype(float))
            # The last digits of a score differ between machines, and the weights say more.
            answers.append(
                answer.argmax(axis=-1) if weights and answer.size > 1 else answer.round(3)
            )
        return storage.fingerprint([*weights, *answers])

    @property
    def has_gradients(self) -> bool:
        """Whether gradients reach the clouds."""
        return self.passes.has_gradients

    @property
    def in_graph(self) -> bool:
        """Whether the victim is a TensorFlow graph, and so can join a compiled loop."""
        needs_host = self._victim.batching != Batching() or self._guard.undoes_writes
        return self._victim.is_traced and not needs_host

    def _unmodified(self, *inputs: np.ndarray) -> np.ndarray:
        function = self._traced if self._victim.is_own_graph else self._victim.predict
        return as_array(self._victim.run(function, *inputs))

    @functools.cached_property
    def _traced(self) -> Function:
        assert isinstance(self._victim, TensorFlowVictim)
        return self._victim.graph(self._victim.output)

    @functools.cached_property
    def passes(self) -> Passes:
        """The fast passes. Once their graphs have gone stale, this is another object."""
        behaviour = self.behaviour  # First, since it names a missing `prepare`.
        return Passes(self._victim, behaviour, self._sample, self.team, self._notes)


def as_estimator(victim: Any) -> Estimator:
    """`victim` itself if it is an `Estimator`, and otherwise a new one around it."""
    return victim if isinstance(victim, Estimator) else Estimator(victim)

"""One adapter per framework, behind one interface."""

import abc
import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from isorobust.estimators import rewrite
from isorobust.estimators.batching import Batching
from isorobust.estimators.faces import FacesInput
from isorobust.estimators.graphs import Graph
from isorobust.estimators.guard import Guard
from isorobust.estimators.outputs import OutputChoice, as_array
from isorobust.estimators.softmax import before_activation
from isorobust.models.classifier import CloudClassifier

TENSORFLOW_TYPES = (keras.Layer, tf.Module, tf.types.experimental.Callable)
Function = Callable[..., Any]
# Clouds and, for a mesh classifier, their faces.
Sample = list[np.ndarray]
# From clouds (and any faces or neighbourhoods) to the victim's output and None, or to the input of
# its final softmax or sigmoid and the name of that.
Route = Callable[..., tuple[tf.Tensor, str | None]]


@dataclasses.dataclass(eq=False)
class Victim(abc.ABC):
    """The user's model, called on clouds `(B, N, D)` and, if it has `mesh`, faces `(B, F, 3)`."""

    model: Any
    channels_first: bool
    preprocessing: Function | None
    mesh: FacesInput | None
    choice: OutputChoice
    batching: Batching
    guard: Guard

    differentiable = False
    # Whether its passes are TensorFlow graphs.
    is_traced = False
    # Whether a trace of the model is the model, whatever happens to it later.
    is_own_graph = False
    # Whether its fastest route is the rewrite.
    is_rewritten = False
    # Whether it has the two methods of `isorobust.models.classifier.LocalClassifier`.
    has_neighbourhoods = False
    # Whether the next pass may be differentiated. Only PyTorch has to know beforehand.
    records_gradient = False

    @abc.abstractmethod
    def predict(self, clouds: np.ndarray, *faces: np.ndarray) -> np.ndarray:
        """What the unmodified model returns for one batch. Call it through `run`."""

    def run(self, function: Function, *batches: Any) -> Any:
        """A function that calls the model, guarded and in batches that suit the model."""
        if tf.inside_function():
            return function(*batches)
        with self.guard.active():
            return self.batching.run(function, *batches)

    def probe(self, *inputs: np.ndarray, draw: int = 0) -> np.ndarray:
        """What the unmodified model returns, without using up any of its random draws."""
        with self.guard.probing(draw):
            return self.run(self.predict, *inputs)

    @property
    def _is_keras(self) -> bool:
        """A layer of Keras 2 is a `tf.Module`."""
        return isinstance(self.model, keras.Layer | tf.Module) and hasattr(
            self.model, "get_weights"
        )

    def preprocess(self, clouds: Any) -> Any:
        return clouds if self.preprocessing is None else self.preprocessing(clouds)

    def call(self, clouds: Any, *faces: Any) -> Any:
        """The model itself, on values of its own framework and layout."""
        options = {"training": False} if self._is_keras else {}
        if self.mesh is None:
            return self.model(clouds, **options)
        return self.mesh.call(clouds, faces[0][0] if self.mesh.shared else faces[0], **options)

    def weights(self) -> list[np.ndarray]:
        """Copies of the model's weights, where they can be reached."""
        return self.model.get_weights() if self._is_keras else []

    def notes(self) -> Iterator[str]:
        """Sentences on how the model is called."""
        if self.choice.note:
            yield self.choice.note
        if self.batching.most == 1:
            yield "The model gets one cloud at a time."
        if self.batching.least > 1:
            yield f"The model gets batches of at least {self.batching.least}, filled with repeats."

    def run_route(self, function: Function, *batches: Any) -> Any:
        """As `run`, for a function that calls a route. A foreign route calls `run` itself."""
        return function(*batches)

    def shows_logits(self, sample: Sample) -> bool:
        """Whether the model ends in a softmax or sigmoid whose input can be reached."""
        return False

    def routes(self, sample: Sample) -> list[Route]:
        """Ways to get that output as a tensor, best first. The last one is always right."""
        predict = functools.partial(self.run, self.predict)
        return [lambda *inputs: (call_numpy(predict, *inputs), None)]

    def neighbourhoods(self, clouds: tf.Tensor) -> list[tf.Tensor]:
        raise NotImplementedError

    def route_with(self, clouds: tf.Tensor, *neighbourhoods: tf.Tensor) -> tuple[tf.Tensor, Any]:
        raise NotImplementedError


def call_numpy(function: Callable[..., np.ndarray], *tensors: tf.Tensor) -> tf.Tensor:
    """`function` on the tensors' values, as float32, eagerly or within a graph."""
    return tf.numpy_function(
        lambda *arrays: np.asarray(function(*arrays), np.float32), tensors, tf.float32
    )


def recording_gradients() -> contextlib.AbstractContextManager[Any]:
    """Lifts a caller's `torch.inference_mode()` or `torch.no_grad()`."""
    torch = sys.modules.get("torch")
    return torch.inference_mode(False) if torch else contextlib.nullcontext()


class NumpyVictim(Victim):
    """A plain function of float32 arrays."""

    # The framework whose tensors it answers with, if any.
    answers_in: str | None = None

    def predict(self, clouds: np.ndarray, *faces: np.ndarray) -> np.ndarray:
        # Copies, since the function may write into its arguments.
        inputs = self.preprocess(np.array(clouds, np.float32))
        if not isinstance(inputs, dict):
            inputs = np.asarray(inputs, np.float32)
        inputs = np.swapaxes(inputs, 1, 2) if self.channels_first else inputs
        output = self.choice(self.call(inputs, *map(np.array, faces)), len(clouds))
        is_torch = hasattr(output, "detach")
        self.answers_in = "tensorflow" if tf.is_tensor(output) else "torch" if is_torch else None
        return as_array(output)


class TensorFlowVictim(Victim):
    """A Keras model, a `tf.function`, or a Python function of TensorFlow tensors."""

    differentiable = is_traced = True
    run_route = Victim.run

    @property
    def is_own_graph(self) -> bool:  # type: ignore[override]
        return (
            self.is_traced and isinstance(self.model, TENSORFLOW_TYPES) and not self.preprocessing
        )

    @property
    def is_rewritten(self) -> bool:  # type: ignore[override]
        is_ours = isinstance(self.model, CloudClassifier)
        return self.is_traced and not (self.mesh or is_ours) and rewrite.can_rewrite(self.model)

    @property
    def has_neighbourhoods(self) -> bool:  # type: ignore[override]
        return (self.is_own_graph and not self.mesh and self.batching == Batching()) and all(
            hasattr(self.model, name) for name in ("neighbourhoods", "call_with_neighbourhoods")
        )

    def predict(self, clouds: np.ndarray, *faces: np.ndarray) -> np.ndarray:
        return as_array(self.output(tf.constant(clouds, tf.float32), *map(tf.constant, faces)))

    def output(
        self, clouds: tf.Tensor, *faces: tf.Tensor, call: Function | None = None
    ) -> tf.Tensor:
        inputs = self.preprocess(clouds)
        if self.channels_first:
            inputs = tf.transpose(inputs, (0, 2, 1))
        triangles = (tf.ensure_shape(each, (None, None, 3)) for each in faces)
        output = (call or self.call)(inputs, *triangles)
        return tf.convert_to_tensor(self.choice(output, clouds.shape[0]))

    def graph(self, function: Function, compiled: bool = False, team: Any = None) -> Function:
        """`function` as a graph, unless the model runs only eagerly. Call it through `run`."""
        if not self.is_traced:
            return lambda *inputs: function(*map(tf.convert_to_tensor, inputs))
        is_whole = self.batching != Batching()
        return Graph(function, compiled, team, is_whole, serial=self.guard.seeds_keras)

    def shows_logits(self, sample: Sample) -> bool:
        def is_shown(clouds: tf.Tensor, *faces: tf.Tensor) -> tf.Tensor:
            return tf.fill(tf.shape(clouds)[:1], route(clouds, *faces)[1] is not None)

        route = self.routes(sample)[0]
        with self.guard.probing():
            try:
                return bool(self.run(self.graph(is_shown), *sample)[0])
            except Exception:  # Not every model can be traced, nor every call opened.
                return False

    def routes(self, sample: Sample) -> list[Route]:
        plain = self._route(self.call)
        if self.mesh:
            return [self._route(self.call, open_calls=True), plain]
        if self.is_rewritten:
            return [self._route(lambda clouds: rewrite.rewritten(self.model, clouds)), plain]
        # Traced in line, a `tf.function` shows its softmax and keeps its custom gradients.
        in_line = getattr(self.model, "python_function", self.call)
        is_layer = isinstance(self.model, keras.Layer)
        return [plain] if is_layer else [self._route(in_line, open_calls=True), plain]

    def neighbourhoods(self, clouds: tf.Tensor) -> list[tf.Tensor]:
        clouds = tf.transpose(clouds, (0, 2, 1)) if self.channels_first else clouds
        return list(self.model.neighbourhoods(clouds))

    def route_with(self, clouds: tf.Tensor, *neighbourhoods: tf.Tensor) -> tuple[tf.Tensor, Any]:
        """A route that searches for no neighbours."""
        call = self.model.call_with_neighbourhoods
        return self._route(lambda clouds: call(clouds, list(neighbourhoods)))(clouds)

    def _route(self, call: Function, open_calls: bool = False) -> Route:
        def route(clouds: tf.Tensor, *faces: tf.Tensor) -> tuple[tf.Tensor, str | None]:
            values, name = before_activation(self.output(clouds, *faces, call=call), open_calls)
            return tf.cast(values, tf.float32), name

        return route


class ArtVictim(Victim):
    """A classifier of the Adversarial Robustness Toolbox. `preprocess` gets TensorFlow tensors."""

    @property
    def is_smoothed(self) -> bool:
        """Whether it is a vote over noisy copies, which no gradient describes."""
        return any(kind.__name__ == "RandomizedSmoothingMixin" for kind in type(self.model).__mro__)

    @property
    def differentiable(self) -> bool:  # type: ignore[override]
        return hasattr(self.model, "class_gradient") and not self.is_smoothed

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        if self.is_smoothed:
            yield "The smoothed classifier is judged by its majority vote, and never abstains."

    def predict(self, clouds: np.ndarray, *faces: np.ndarray) -> np.ndarray:
        return np.asarray(self._predict(np.array(self._inputs(tf.constant(clouds)))), np.float32)

    def routes(self, sample: Sample) -> list[Route]:
        return [self._route]

    def _inputs(self, clouds: tf.Tensor) -> tf.Tensor:
        clouds = self.preprocess(clouds)
        return tf.transpose(clouds, (0, 2, 1)) if self.channels_first else clouds

    def _route(self, clouds: tf.Tensor) -> tuple[tf.Tensor, None]:
        predict, gradient = (
            functools.partial(self.run, f) for f in (self._predict, self._gradient)
        )
        clouds = self._inputs(clouds)
        # Outside the custom gradient, which would claim the variables of a wrapped Keras model.
        output = call_numpy(predict, tf.stop_gradient(clouds))

        @tf.custom_gradient
        def scores(inputs: tf.Tensor) -> tuple[tf.Tensor, Function]:
            return output, lambda upstream: call_numpy(gradient, inputs, upstream)

        return scores(clouds), None

    def _predict(self, inputs: np.ndarray) -> np.ndarray:
        # An abstention is a row of zeros, which would pass for class 0.
        return self.model.predict(inputs, **({"is_abstain": False} if self.is_smoothed else {}))

    def _gradient(self, inputs: np.ndarray, upstream: np.ndarray) -> np.ndarray:
        """The chain rule over the few classes that the loss reads."""
        gradient = np.zeros_like(inputs)
        used = np.count_nonzero(upstream, axis=1).max()
        for classes in np.argsort(upstream == 0, axis=1, kind="stable").T[:used]:
            weights = upstream[np.arange(len(inputs)), classes, None, None]
            with recording_gradients(), self.guard.keeping_grads():
                gradient += weights * self.model.class_gradient(inputs, label=classes)[:, 0]
        return gradient


def victim_types(model: Any, framework: str | None) -> list[type[Victim]]:
    """The adapters worth trying on `model`, in order. Nothing foreign is imported to find out."""
    torch = sys.modules.get("torch")
    if framework is None:
        if isinstance(model, TENSORFLOW_TYPES):
            framework = "tensorflow"
        elif torch and isinstance(model, torch.nn.Module):
            framework = "torch"
        elif hasattr(model, "predict") and hasattr(model, "nb_classes"):
            framework = "art"
        elif not callable(model):
            raise TypeError(
                f"Cannot attack a {type(model).__name__}: give a Keras model, a tf.function, a "
                "torch.nn.Module, an ART classifier, or a function from clouds to scores."
            )
    types: dict[str, type[Victim]] = {
        "numpy": NumpyVictim,
        "tensorflow": TensorFlowVictim,
        "art": ArtVictim,
    }
    if torch or framework == "torch":
        from isorobust.estimators.pytorch import TorchVictim

        types["torch"] = TorchVictim
    return [types[framework]] if framework else [types[name] for name in types if name != "art"]

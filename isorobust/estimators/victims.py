"""One adapter per framework, behind one interface."""

import abc
import sys
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from isorobust.estimators import rewrite
from isorobust.estimators.faces import FacesInput
from isorobust.estimators.softmax import before_softmax
from isorobust.models.classifier import CloudClassifier

TENSORFLOW_TYPES = (keras.Layer, tf.Module, tf.types.experimental.Callable)
Function = Callable[..., Any]
# From clouds (and any faces or neighbourhoods) to the victim's output, and whether that output
# was taken from before a softmax.
Route = Callable[..., tuple[tf.Tensor, bool]]


class Victim(abc.ABC):
    """The user's model, called on clouds `(B, N, D)` and, if it has `mesh`, faces `(B, F, 3)`."""

    differentiable = False
    # Whether a trace of the model is the model, whatever happens to it later.
    is_own_graph = False
    # Whether it has the two methods of `isorobust.models.classifier.LocalClassifier`.
    has_neighbourhoods = False
    # Whether the next pass may be differentiated. Only PyTorch has to know beforehand.
    records_gradient = False

    def __init__(
        self, model: Any, channels_first: bool, preprocess: Function | None, mesh: FacesInput | None
    ) -> None:
        self.model = model
        self.channels_first = channels_first
        self.preprocess = preprocess or _unchanged
        self.mesh = mesh

    @abc.abstractmethod
    def predict(self, clouds: np.ndarray, *faces: np.ndarray) -> np.ndarray:
        """What the unmodified model returns."""

    def call(self, clouds: Any, *faces: Any) -> Any:
        """The model itself, on values of its own framework and layout."""
        options = {"training": False} if isinstance(self.model, keras.Layer) else {}
        if self.mesh is None:
            return self.model(clouds, **options)
        return self.mesh.call(clouds, faces[0][0] if self.mesh.shared else faces[0], **options)

    def weights(self) -> list[np.ndarray]:
        """Copies of the model's weights, where they can be reached."""
        return self.model.get_weights() if isinstance(self.model, keras.Layer) else []

    def routes(self) -> list[Route]:
        """Ways to get that output as a tensor, best first. The last one is always right."""

        def route(clouds: tf.Tensor, *faces: tf.Tensor) -> tuple[tf.Tensor, bool]:
            return call_numpy(self.predict, clouds, *faces), False

        return [route]

    def neighbourhoods(self, clouds: tf.Tensor) -> list[tf.Tensor]:
        raise NotImplementedError

    def route_with(self, clouds: tf.Tensor, *neighbourhoods: tf.Tensor) -> tuple[tf.Tensor, bool]:
        raise NotImplementedError


def _unchanged(clouds: Any) -> Any:
    return clouds


def call_numpy(function: Callable[..., np.ndarray], *tensors: tf.Tensor) -> tf.Tensor:
    """`function` on the tensors' values, as float32, eagerly or within a graph."""
    return tf.numpy_function(
        lambda *arrays: np.asarray(function(*arrays), np.float32), tensors, tf.float32
    )


def first_output(output: Any) -> Any:
    """The class scores of a model that returns more, such as a T-Net's matrix."""
    if isinstance(output, dict):
        if "logits" not in output and len(output) > 1:
            raise ValueError(f"The model returns {sorted(output)}, and none is named 'logits'.")
        return output.get("logits", next(iter(output.values())))
    is_several = isinstance(output, tuple | list) and len(getattr(output[0], "shape", ())) == 2
    return output[0] if is_several else output


class NumpyVictim(Victim):
    """A plain function of float32 arrays."""

    def predict(self, clouds: np.ndarray, *faces: np.ndarray) -> np.ndarray:
        return np.asarray(self.output(clouds, *faces))

    def output(self, clouds: np.ndarray, *faces: np.ndarray) -> Any:
        # Copies, since the function may write into its arguments.
        clouds = np.asarray(self.preprocess(np.array(clouds, np.float32)), np.float32)
        clouds = clouds.swapaxes(1, 2) if self.channels_first else clouds
        return first_output(self.call(clouds, *map(np.array, faces)))


class TensorFlowVictim(Victim):
    """A Keras model, a `tf.function`, or a Python function that TensorFlow can trace."""

    differentiable = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        is_plain = self.preprocess is _unchanged
        self.is_own_graph = isinstance(self.model, TENSORFLOW_TYPES) and is_plain
        self.has_neighbourhoods = (self.is_own_graph and not self.mesh) and all(
            hasattr(self.model, name) for name in ("neighbourhoods", "call_with_neighbourhoods")
        )

    def predict(self, clouds: np.ndarray, *faces: np.ndarray) -> np.ndarray:
        return self.output(tf.constant(clouds, tf.float32), *map(tf.constant, faces)).numpy()

    def output(
        self, clouds: tf.Tensor, *faces: tf.Tensor, call: Function | None = None
    ) -> tf.Tensor:
        clouds = self.preprocess(clouds)
        if self.channels_first:
            clouds = tf.transpose(clouds, (0, 2, 1))
        triangles = (tf.ensure_shape(each, (None, None, 3)) for each in faces)
        return tf.convert_to_tensor(first_output((call or self.call)(clouds, *triangles)))

    def routes(self) -> list[Route]:
        plain = self._route(self.call)
        if self.mesh:
            return [self._route(self.call, open_calls=True), plain]
        if rewrite.can_rewrite(self.model) and not isinstance(self.model, CloudClassifier):
            return [self._route(lambda clouds: rewrite.rewritten(self.model, clouds)), plain]
        if isinstance(self.model, keras.Layer):
            return [plain]
        # Traced in line, a `tf.function` shows its softmax and keeps its custom gradients.
        in_line = getattr(self.model, "python_function", self.call)
        return [self._route(in_line, open_calls=True), plain]

    def neighbourhoods(self, clouds: tf.Tensor) -> list[tf.Tensor]:
        clouds = tf.transpose(clouds, (0, 2, 1)) if self.channels_first else clouds
        return list(self.model.neighbourhoods(clouds))

    def route_with(self, clouds: tf.Tensor, *neighbourhoods: tf.Tensor) -> tuple[tf.Tensor, bool]:
        """A route that searches for no neighbours."""
        call = self.model.call_with_neighbourhoods
        return self._route(lambda clouds: call(clouds, list(neighbourhoods)))(clouds)

    def _route(self, call: Function, open_calls: bool = False) -> Route:
        def route(clouds: tf.Tensor, *faces: tf.Tensor) -> tuple[tf.Tensor, bool]:
            output = self.output(clouds, *faces, call=call)
            logits = before_softmax(output, open_calls)
            return tf.cast(output if logits is None else logits, tf.float32), logits is not None

        return route


class ArtVictim(Victim):
    """A classifier of the Adversarial Robustness Toolbox. `preprocess` gets TensorFlow tensors."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.differentiable = hasattr(self.model, "class_gradient")

    def predict(self, clouds: np.ndarray, *faces: np.ndarray) -> np.ndarray:
        return self._route(tf.constant(clouds, tf.float32))[0].numpy()

    def routes(self) -> list[Route]:
        return [self._route]

    def _route(self, clouds: tf.Tensor) -> tuple[tf.Tensor, bool]:
        clouds = self.preprocess(clouds)
        clouds = tf.transpose(clouds, (0, 2, 1)) if self.channels_first else clouds
        # Outside the custom gradient, which would claim the variables of a wrapped Keras model.
        output = call_numpy(self.model.predict, tf.stop_gradient(clouds))

        @tf.custom_gradient
        def scores(inputs: tf.Tensor) -> tuple[tf.Tensor, Function]:
            return output, lambda upstream: call_numpy(self._gradient, inputs, upstream)

        return scores(clouds), False

    def _gradient(self, inputs: np.ndarray, upstream: np.ndarray) -> np.ndarray:
        """The chain rule over the few classes that the loss reads."""
        gradient = np.zeros_like(inputs)
        used = np.count_nonzero(upstream, axis=1).max()
        for classes in np.argsort(upstream == 0, axis=1, kind="stable").T[:used]:
            weights = upstream[np.arange(len(inputs)), classes, None, None]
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

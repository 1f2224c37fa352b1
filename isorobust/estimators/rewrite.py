"""Runs a stock-layer Keras graph with its pointwise layers rearranged for speed.

A pointwise linear layer is not computed when the graph reaches it. It stays pending, takes in the
batch norms and activations that follow, and if a maximum over points comes next, the whole chain
becomes one `max_of_linear`. The rewrite reads the live variables and leaves the model untouched.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras import activations, layers, tree

from isorobust.models.pooling import max_of_linear

_NEVER_DECREASE = (
    activations.linear,
    activations.relu,
    activations.relu6,
    activations.leaky_relu,
    activations.elu,
    activations.selu,
    activations.sigmoid,
    activations.softplus,
    activations.tanh,
)


def can_rewrite(model: Any) -> bool:
    """Whether `model` is a functional or sequential model with a layer that the rewrite takes."""
    graph = _graph(model)
    return graph is not None and any(
        can_rewrite(layer) or _is_pointwise_linear(layer) for layer in graph.layers
    )


def rewritten(model: keras.Model, clouds: tf.Tensor) -> Any:
    """What `model(clouds, training=False)` returns."""
    return _computed(_run(model, tf.cast(clouds, model.inputs[0].dtype)))


@dataclasses.dataclass(frozen=True, eq=False)
class _Pending:
    """`tail(features @ kernel + bias)`, not computed yet.

    The tail acts on each channel alone, and rises or falls with it as `direction` (±1) says.
    """

    features: tf.Tensor
    kernel: tf.Tensor
    bias: tf.Tensor | float
    direction: tf.Tensor | float = 1.0
    tail: tuple[Callable[[tf.Tensor], tf.Tensor], ...] = ()

    def then(self, function: Callable[[tf.Tensor], tf.Tensor]) -> "_Pending":
        if function is activations.linear:
            return self
        return dataclasses.replace(self, tail=(*self.tail, function))

    def normalised(self, norm: layers.BatchNormalization) -> "_Pending":
        scale = tf.math.rsqrt(norm.moving_variance + norm.epsilon)
        if norm.scale:
            scale *= norm.gamma
        shift = (norm.beta if norm.center else 0.0) - norm.moving_mean * scale
        if not self.tail:
            return _Pending(self.features, self.kernel * scale, self.bias * scale + shift)
        turned = dataclasses.replace(
            self, direction=self.direction * tf.where(scale < 0, -1.0, 1.0)
        )
        return turned.then(lambda values: values * scale + shift)

    @functools.cached_property
    def values(self) -> tf.Tensor:
        return self._finish(tf.matmul(self.features, self.kernel))

    def maximum(self) -> tf.Tensor:
        """`(B, 1, C)`. Where the tail falls, the least product gives the greatest value."""
        extreme = self.direction * max_of_linear(self.features, self.kernel * self.direction)
        return self._finish(extreme[:, None])

    def _finish(self, products: tf.Tensor) -> tf.Tensor:
        return functools.reduce(lambda values, step: step(values), self.tail, products + self.bias)


def _graph(model: Any) -> Any:
    """The functional graph that `model` runs, or None if it has a `call` of its own."""
    if isinstance(model, keras.Sequential) and type(model).call is keras.Sequential.call:
        model = model._functional
    if isinstance(model, keras.Model) and isinstance(model, keras.Function):
        return model if type(model).call.__module__.startswith("keras.") else None
    return None


def _run(model: keras.Model, inputs: Any) -> Any:
    outputs = _graph(model)._run_through_graph(inputs, call_fn=_apply)
    return outputs[0] if isinstance(outputs, list) and len(outputs) == 1 else outputs


def _computed(values: Any) -> Any:
    return tree.map_structure(lambda v: v.values if isinstance(v, _Pending) else v, values)


def _apply(operation: Any, *args: Any, **kwargs: Any) -> Any:
    plain = len(args) == 1 and all(value is None or value is False for value in kwargs.values())
    if plain and (result := _deferred(operation, args[0])) is not None:
        return result
    if isinstance(operation, keras.Layer):
        # A model hands `training` down to its layers. Left alone, a layer may default to True.
        kwargs["training"] = kwargs.get("training") or False
    return operation(*_computed(args), **_computed(kwargs))


def _deferred(operation: Any, value: Any) -> Any:
    """The operation's result by a faster route, or None if there is none."""
    if _graph(operation) is not None:
        return _run(operation, value)
    if getattr(operation, "compute_dtype", "float32") != "float32":
        return None
    if _is_pointwise_linear(operation):
        features = _computed(value)
        if features.shape.rank != 3 or getattr(features, "_keras_mask", None) is not None:
            return None
        kernel = tf.reshape(operation.kernel, operation.kernel.shape[-2:])
        bias = operation.bias if operation.use_bias else 0.0
        pending = _Pending(tf.cast(features, tf.float32), kernel, bias)
        if operation.activation in _NEVER_DECREASE:
            return pending.then(operation.activation)
        return operation.activation(pending.values)
    if not isinstance(value, _Pending):
        return None
    if type(operation) in (layers.Dropout, layers.SpatialDropout1D, layers.Identity):
        return value
    if type(operation) is layers.BatchNormalization and operation.axis in (-1, 2):
        return value.normalised(operation)
    if _never_decreases(operation):
        return value.then(operation)
    if _is_max_over_points(operation):
        if type(operation) is layers.MaxPooling1D:  # Its window spans only this many points.
            features = tf.ensure_shape(value.features, (None, *operation.pool_size, None))
            value = dataclasses.replace(value, features=features)
        return value.maximum() if getattr(operation, "keepdims", True) else value.maximum()[:, 0]
    return None


def _is_pointwise_linear(layer: Any) -> bool:
    if type(layer) is layers.Conv1D:
        window = (layer.kernel_size, layer.strides, layer.groups, layer.data_format)
        return window == ((1,), (1,), 1, "channels_last")
    return type(layer) is layers.Dense and any(
        len(node.input_tensors[0].shape) == 3 for node in layer._inbound_nodes
    )


def _is_keras_op(operation: Any, *names: str) -> bool:
    # The classes behind `keras.ops` functions are not exported.
    return type(operation).__module__.startswith("keras.") and type(operation).__name__ in names


def _never_decreases(operation: Any) -> bool:
    if type(operation) is layers.Activation:
        return operation.activation in _NEVER_DECREASE
    # Keras refuses negative slopes and thresholds in these layers.
    return type(operation) in (layers.ReLU, layers.LeakyReLU) or _is_keras_op(operation, "Relu")


def _is_max_over_points(operation: Any) -> bool:
    if type(operation) is layers.GlobalMaxPooling1D:
        return operation.data_format == "channels_last"
    if type(operation) is layers.MaxPooling1D:
        window = (operation.pool_size, operation.padding, operation.data_format)
        points = operation._inbound_nodes[0].input_tensors[0].shape[1]
        return window == ((points,), "valid", "channels_last")
    return (
        _is_keras_op(operation, "Max", "Amax")
        and tree.flatten(operation.axis) in ([1], [-2])
        and getattr(operation, "initial", None) is None
    )

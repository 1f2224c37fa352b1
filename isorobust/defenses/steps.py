"""Keras' train step with an attack in front of it, as one compiled program."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

# From the clouds to be replaced and further arguments, to their replacements and what was learnt.
Perturb = Callable[..., tuple[tf.Tensor, ...]]


class TrainStep:
    """Augments a batch, replaces its first clouds with `perturb`'s, and trains on it.

    It traces once, for any number of clouds and points.
    """

    def __init__(
        self,
        model: keras.Model,
        augmentation: Sequence[keras.Layer],
        perturb: Perturb,
        compiled: bool,
    ) -> None:
        self.model = model
        self.augmentation = augmentation
        self.perturb = perturb
        self.compiled = compiled
        self._graph: Any = None

    def __call__(self, clouds: np.ndarray, targets: np.ndarray, count: int, *arguments: Any) -> Any:
        """The model's metrics, and the rest of what `perturb` returns."""
        tensors = tf.nest.map_structure(tf.constant, (clouds[:count], clouds[count:], targets))
        tensors += tf.nest.map_structure(tf.constant, arguments)
        try:
            return self._traced(tensors)(*tensors)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
            if not self.compiled:
                raise
            self.compiled, self._graph = False, None  # The model holds an operation XLA lacks.
            return self._traced(tensors)(*tensors)

    def _traced(self, tensors: Any) -> Any:
        if self._graph is None:
            # A model that declares no input may read the number of points.
            declared = getattr(self.model, "input_shape", tensors[0].shape)
            specs = [tf.TensorSpec((None, declared[1], tensors[0].shape[2]))] * 2
            specs += tf.nest.map_structure(_any_rows, list(tensors[2:]))
            function = tf.function(
                functools.partial(self._step), jit_compile=self.compiled, autograph=False
            )
            self._graph = function.get_concrete_function(*specs)
        return self._graph

    def _step(
        self, chosen: tf.Tensor, others: tf.Tensor, targets: tf.Tensor, *arguments: Any
    ) -> Any:
        clouds, count = tf.concat([chosen, others], axis=0), tf.shape(chosen)[0]
        for layer in self.augmentation:
            clouds = layer(clouds, training=True)
        replaced, *learnt = self.perturb(clouds[:count], *arguments)
        clouds = tf.concat([tf.stop_gradient(replaced), clouds[count:]], axis=0)
        return self.model.train_step((clouds, targets)), *learnt


def _any_rows(tensor: tf.Tensor) -> tf.TensorSpec:
    return tf.TensorSpec((None, *tensor.shape[1:]), tensor.dtype)

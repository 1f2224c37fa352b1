"""Keras' train step with an attack in front of it, as one compiled program."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from isorobust.attacks.runner import any_rows
from isorobust.estimators.faces import faces_input
from isorobust.estimators.graphs import NOT_COMPILABLE

# From the clouds to be replaced, a list of their faces or an empty one, and further arguments, to
# their replacements and what was learnt.
Perturb = Callable[..., tuple[tf.Tensor, ...]]


class TrainStep:
    """Augments a batch, replaces its first clouds with `perturb`'s, and trains on it.

    It traces once for any number of clouds, and again only for arguments of another size.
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
        self._graphs: dict[Any, Any] = {}

    def __call__(
        self, clouds: np.ndarray, faces: Any, targets: np.ndarray, count: int, *arguments: Any
    ) -> Any:
        """The model's metrics, and the rest of what `perturb` returns. `faces` may be None."""
        triangles = [np.array(faces)] if faces and faces_input(self.model) else []
        arrays = clouds[:count], clouds[count:], triangles, targets, *arguments
        tensors = tf.nest.map_structure(tf.constant, arrays)
        try:
            return self._traced(tensors)(*tensors)
        except NOT_COMPILABLE:
            if not self.compiled:
                raise
            self.compiled, self._graphs = False, {}
            return self._traced(tensors)(*tensors)

    def _traced(self, tensors: Any) -> Any:
        # A model that declares no input may read the number of points.
        declared = keras.tree.flatten(getattr(self.model, "input", tensors[0]))[0].shape
        specs = [tf.TensorSpec((None, declared[1], tensors[0].shape[2]))] * 2
        specs += tf.nest.map_structure(any_rows, list(tensors[2:]))
        if (key := tuple(tf.nest.flatten(specs))) not in self._graphs:
            function = tf.function(
                functools.partial(self._step), jit_compile=self.compiled, autograph=False
            )
            self._graphs[key] = function.get_concrete_function(*specs)
        return self._graphs[key]

    def _step(
        self, chosen: tf.Tensor, others: tf.Tensor, faces: Any, targets: tf.Tensor, *arguments: Any
    ) -> Any:
        clouds, count = tf.concat([chosen, others], axis=0), tf.shape(chosen)[0]
        for layer in self.augmentation:
            clouds = layer(clouds, training=True)
        replaced, *learnt = self.perturb(clouds[:count], [f[:count] for f in faces], *arguments)
        clouds = tf.concat([tf.stop_gradient(replaced), clouds[count:]], axis=0)
        return self.model.train_step((model_inputs(self.model, clouds, faces), targets)), *learnt


def model_inputs(model: keras.Model, clouds: Any, faces: Sequence[Any]) -> Any:
    """What Keras' own steps take. `faces` are none, or one array `(B, F, 3)`."""
    if not faces or not (mesh := faces_input(model)):
        return clouds
    if mesh.pack is None or mesh.shared:
        raise ValueError(
            "To be trained, a mesh classifier must have two inputs, with faces (B, F, 3)."
        )
    return mesh.pack(clouds, faces[0])

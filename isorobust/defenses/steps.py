"""Keras' own steps with an attack in front, on one device or under a strategy."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from isorobust.attacks.runner import any_rows
from isorobust.data.dataset import at_rows
from isorobust.distribution import Team
from isorobust.estimators.faces import faces_input
from isorobust.estimators.graphs import NOT_COMPILABLE

# From the clouds to be replaced, a list of their faces or an empty one, and further arguments, to
# their replacements and what was learnt.
Perturb = Callable[..., tuple[tf.Tensor, ...]]
# One device's clouds to be replaced, its other clouds, its faces as for `Perturb`, its targets, and
# the further arguments.
Shard = tuple[Any, ...]


class Step:
    """Augments a batch, replaces its first clouds with `perturb`'s, and trains or tests on it.

    On one device it is one compiled program. Under a strategy the attack is compiled, and Keras'
    step is not, since its replicas must meet. It is driven by `strategy.run`, because Keras' own
    loops fail on several workers. It traces again only for arguments of another size.
    """

    def __init__(
        self,
        model: keras.Model,
        augmentation: Sequence[keras.Layer] = (),
        perturb: Perturb | None = None,
        compiled: bool = True,
        training: bool = True,
    ) -> None:
        self.model, self.team = model, Team.of(model)
        self.augmentation = augmentation
        self.perturb = perturb
        self.compiled = compiled
        self.training = training
        self._graphs: dict[Any, Any] = {}

    def __call__(self, shards: Sequence[Shard]) -> tuple[dict[str, float], list[Any]]:
        """The model's running metrics, and for each shard the rest of what `perturb` returns."""
        tensors = tf.nest.map_structure(tf.constant, list(shards))
        try:
            results = self._traced(tensors)(*tensors)
        except NOT_COMPILABLE:
            if not self.compiled:
                raise
            self.compiled, self._graphs = False, {}
            results = self._traced(tensors)(*tensors)
        logs = self.model.get_metrics_result() if self.team.strategy else results[0][0]
        return {name: float(value) for name, value in logs.items()}, [r[1:] for r in results]

    def on_batch(self, x: np.ndarray, y: np.ndarray, faces: Any = None) -> dict[str, float]:
        """The metrics of one batch that is not attacked."""
        self.model.reset_metrics()
        shards = self.team.shards(len(x))
        return self([self.shard(x[rows], y[rows], at_rows(faces, rows), 0) for rows in shards])[0]

    def shard(self, clouds: Any, targets: Any, faces: Any, count: int, *arguments: Any) -> Shard:
        """For clouds of which the first `count` are to be replaced. `faces` may be None."""
        triangles = [np.array(faces)] if faces and faces_input(self.model) else []
        clouds = np.asarray(clouds, np.float32)
        return clouds[:count], clouds[count:], triangles, targets, *arguments

    def _traced(self, shards: Any) -> Any:
        # A model that declares no input may read the number of points.
        clouds, _, *others = shards[0]
        declared = keras.tree.flatten(getattr(self.model, "input", clouds))[0].shape
        rows = tf.TensorSpec((None, declared[1], clouds.shape[2]))
        specs = rows, rows, *tf.nest.map_structure(any_rows, others)
        if (key := tuple(tf.nest.flatten(specs))) not in self._graphs:
            whole = self.compiled and not self.team.strategy
            function = tf.function(functools.partial(self._all), jit_compile=whole, autograph=False)
            self._graphs[key] = function.get_concrete_function(*[specs] * len(shards))
        return self._graphs[key]

    def _all(self, *shards: Shard) -> Any:
        return self.team.run(self._one, shards) if self.team.strategy else [self._one(*shards[0])]

    def _one(
        self, chosen: tf.Tensor, others: tf.Tensor, faces: Any, targets: tf.Tensor, *arguments: Any
    ) -> Any:
        clouds, count, learnt = tf.concat([chosen, others], axis=0), tf.shape(chosen)[0], []
        for layer in self.augmentation:
            clouds = layer(clouds, training=True)
        if perturb := self.perturb:
            if self.team.strategy and self.compiled:
                perturb = tf.function(functools.partial(perturb), jit_compile=True, autograph=False)
            replaced, *learnt = perturb(clouds[:count], [f[:count] for f in faces], *arguments)
            clouds = tf.concat([tf.stop_gradient(replaced), clouds[count:]], axis=0)
        keras_step = self.model.train_step if self.training else self.model.test_step
        logs = keras_step((self._inputs(clouds, faces), targets))
        if self.team.strategy and self.training:
            self._average_statistics()
        return logs, *learnt

    def _average_statistics(self) -> None:
        """Keras lets each replica's batch norm drift apart, and they would attack other models."""
        norms = [each for each in self.model._flatten_layers() if hasattr(each, "moving_mean")]
        moving = [v for n in norms if n.trainable for v in (n.moving_mean, n.moving_variance)]
        # A variable's read has no device, and the reduction needs one.
        values = [tf.identity(tf.convert_to_tensor(variable)) for variable in moving]
        means = values and tf.distribute.get_replica_context().all_reduce("mean", values)
        for variable, mean in zip(moving, means, strict=True):
            variable.assign(mean)

    def _inputs(self, clouds: tf.Tensor, faces: Sequence[tf.Tensor]) -> Any:
        if not faces or not (mesh := faces_input(self.model)):
            return clouds
        if mesh.pack is None or mesh.shared:
            raise ValueError("To be trained, a mesh model needs two inputs, with faces (B, F, 3).")
        return mesh.pack(clouds, faces[0])

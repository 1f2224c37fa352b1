"""One step of adversarial training: which clouds are replaced, by what, and what that teaches."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from isorobust.attacks.in_graph import InGraph
from isorobust.attacks.runner import Plan
from isorobust.data.dataset import at_rows
from isorobust.defenses.pool import MatrixPool
from isorobust.defenses.steps import Step
from isorobust.devices import naming_batch_size
from isorobust.distribution import Team
from isorobust.estimators.estimator import Faces
from isorobust.geometry.linear import transform
from isorobust.geometry.padding import rows_in_mesh

# The cheap mode attacks one batch in this many.
CHEAP_PERIOD = 12


class MixedStep:
    """The attacks take turns. With a `pool`, most batches get its matrices instead."""

    def __init__(
        self,
        model: keras.Model,
        plans: Sequence[Plan],
        augmentation: Sequence[keras.Layer],
        normals: bool,
    ) -> None:
        self.model, self.team = model, Team.of(model)
        step = functools.partial(Step, model, augmentation)
        self.turns = [(driver, step(driver, driver.compiles)) for driver in map(InGraph, plans)]
        self._reuse = step(functools.partial(_apply, normals), True)

    def __call__(
        self,
        clouds: np.ndarray,
        labels: np.ndarray,
        targets: np.ndarray,
        faces: Faces,
        ratio: float,
        pool: MatrixPool | None,
        seed: int,
    ) -> tuple[dict[str, float], np.ndarray]:
        """The running metrics, and which of the attacked clouds were fooled."""
        iteration = int(self.model.optimizer.iterations.numpy())
        rng = np.random.default_rng([seed, iteration, 1])
        order = rng.permutation(len(clouds))
        turn, wait = divmod(iteration, CHEAP_PERIOD if pool else 1)
        reused = pool if pool and wait and len(pool.labels) else None
        driver, step = self.turns[turn % len(self.turns)]

        def shard(rows: np.ndarray) -> Any:
            chosen = rows[: math.ceil(ratio * len(rows))]
            if reused:
                mesh_rows = rows_in_mesh(at_rows(faces, chosen), len(chosen))
                arguments: Any = [reused.draw(labels[chosen], rng), mesh_rows]
            else:
                arguments = driver.start(clouds[chosen], labels[chosen], at_rows(faces, chosen))
            batch = clouds[rows], targets[rows], at_rows(faces, rows)
            return step.shard(*batch, len(chosen), *arguments)

        shards = [shard(order[rows]) for rows in self.team.shards(len(clouds))]
        with naming_batch_size(len(clouds)):
            logs, learnt = (self._reuse if reused else step)(shards)
        if reused:
            return logs, np.zeros(0, bool)
        state, histories = self._joined(learnt)
        driver.observe(histories)
        if pool:
            pool.add(state["label"], state["matrix"])
        return logs, state["found"]

    def _joined(self, learnt: list[Any]) -> Any:
        """What all replicas' attacks found, so that every worker's posterior and pool agree."""
        wanted = ("found", "label", "matrix")
        parts = [({k: v for k, v in state.items() if k in wanted}, rest) for state, rest in learnt]
        own = tf.nest.flatten(tf.nest.map_structure(lambda *each: np.concatenate(each), *parts))
        joined = self.team.joined({str(index): values for index, values in enumerate(own)})
        return tf.nest.pack_sequence_as(parts[0], list(joined.values()))


def _apply(
    normals: bool, clouds: tf.Tensor, faces: Any, matrices: tf.Tensor, mesh_rows: tf.Tensor
) -> tuple[tf.Tensor]:
    moved = transform(tf.cast(clouds, tf.float64), matrices, normals, mesh_rows)
    return (tf.cast(moved, tf.float32),)

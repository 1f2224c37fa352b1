"""Work on several devices and machines, through `tf.distribute`.

Without a strategy everything here does the plain thing, and TensorFlow is not imported.
"""

import contextlib
import functools
import hashlib
import io
import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


class Team:
    """The devices and workers of a strategy, or of None: one worker with one device.

    Attributes:
        replicas: How many there are, on all workers together.
        own: The numbers of this worker's.
        workers: How many there are.
        index: This worker's number. The chief, who alone reads and writes files, has 0.
    """

    def __init__(self, strategy: Any = None) -> None:
        self.strategy = strategy
        self.replicas = strategy.num_replicas_in_sync if strategy else 1
        self.own = (
            list(self._local(lambda context: context.replica_id_in_sync_group)) if strategy else [0]
        )
        self.workers, self.index = self.replicas // len(self.own), self.own[0] // len(self.own)

    @classmethod
    def of(cls, model: Any) -> "Team":
        """That in whose scope the model's variables were made. For a function, the current one."""
        if "tensorflow" not in sys.modules:
            return cls()
        for variable in getattr(model, "variables", ()):
            value = getattr(variable, "_value", variable)  # Keras wraps TensorFlow's.
            return cls(getattr(value, "distribute_strategy", None))
        distribute = sys.modules["tensorflow"].distribute
        return cls(distribute.get_strategy() if distribute.has_strategy() else None)

    def or_current(self) -> "Team":
        """Workers can share shapes even if each has a model of its own."""
        return self if self.strategy else Team.of(None)

    @property
    def is_chief(self) -> bool:
        return self.index == 0

    def scope(self) -> Any:
        return self.strategy.scope() if self.strategy else contextlib.nullcontext()

    def shards(self, count: int) -> list[np.ndarray]:
        """Rows for each of this worker's replicas. Rows repeat only if there are too few."""
        rows = np.resize(np.arange(count), max(count, self.replicas))
        return [rows[replica :: self.replicas] for replica in self.own]

    def run(self, function: Callable[..., Any], arguments: Sequence[Any]) -> tuple[Any, ...]:
        """Within a `tf.function`: `function(*arguments[i])` on each of this worker's replicas."""
        first = self.own[0]
        values = self.strategy.experimental_distribute_values_from_function(
            lambda context: tuple(arguments[context.replica_id_in_sync_group - first])
        )
        # Given a `tf.function` itself, the strategy would compile all replicas for one device.
        results = self.strategy.run(lambda *share: function(*share), values)
        return self.strategy.experimental_local_results(results)

    def joined(self, arrays: Arrays) -> Arrays:
        """Every worker's arrays of each name, end to end. All workers must call this together."""
        if self.workers == 1:
            return arrays
        packed = io.BytesIO()
        np.savez(packed, allow_pickle=False, **arrays)
        # Collectives carry no bytes, so these travel as whole numbers behind their count.
        size = packed.tell()
        words = np.r_[size, np.frombuffer(packed.getvalue() + bytes(-size % 8), np.int64)]
        rest, parts = _gatherer(self.strategy, self.own[0])(words).numpy().tobytes(), []
        while rest:
            if size := int(np.frombuffer(rest[:8], np.int64)[0]):
                parts.append(dict(np.load(io.BytesIO(rest[8 : 8 + size]), allow_pickle=False)))
            rest = rest[8 + size + -size % 8 :]
        names = dict.fromkeys(name for part in parts for name in part)
        found = {name: [part[name] for part in parts if name in part] for name in names}
        return {name: np.concatenate(v) if len(v) > 1 else v[0] for name, v in found.items()}

    def from_chief(self, function: Callable[[], Arrays | None]) -> Arrays:
        """Calls `function` on the chief alone. Every worker gets its arrays, or its refusal."""
        try:
            arrays = (function() or {}) if self.is_chief else {}
        except (OSError, ValueError) as error:
            self.joined({"refusal": np.array(str(error))})
            raise
        if "refusal" in (arrays := self.joined(arrays)):
            raise ValueError(str(arrays["refusal"]))
        return arrays

    def require_same(self, **values: Any) -> None:
        """Refuses, on every worker, JSON values in which the workers differ. All must call it."""
        if self.workers == 1:
            return
        digests = {
            name: np.array([hashlib.sha256(json.dumps(value).encode()).hexdigest()])
            for name, value in values.items()
        }
        if differing := [name for name, each in self.joined(digests).items() if len(set(each)) > 1]:
            raise ValueError(
                f"The workers differ in their {', '.join(differing)}. Give each the same model, "
                "the same settings, and the same data in the same order."
            )

    def _local(self, function: Callable[[Any], Any]) -> tuple[Any, ...]:
        values = self.strategy.experimental_distribute_values_from_function(function)
        return self.strategy.experimental_local_results(values)


@functools.cache  # Called eagerly, `gather` would trace anew each time.
def _gatherer(strategy: Any, speaker: int) -> Callable[[np.ndarray], Any]:
    """Joins all workers' words. Of a worker's replicas, all but `speaker` give a single 0."""
    import tensorflow as tf

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64)], autograph=False)
    def gather(words: tf.Tensor) -> tf.Tensor:
        values = strategy.experimental_distribute_values_from_function(
            lambda context: words if context.replica_id_in_sync_group == speaker else 0 * words[:1]
        )
        return strategy.gather(values, axis=0)

    return gather


class Spread:
    """`function` of arrays with a row per shape, each of this worker's devices taking a share.

    It is compiled for each device. XLA compiles anew for each size, so repeats fill the shares up:
    to a power of two or, given a `capacity` of rows, to a device's part of it or a power of 4 less.
    """

    def __init__(self, team: Team, function: Callable[..., Any]) -> None:
        import tensorflow as tf

        compiled = tf.function(function, jit_compile=True, autograph=False)
        self._devices, self._traces = len(team.own), dict[Any, Any]()
        self._run = lambda *shares: (
            team.run(compiled, shares) if len(shares) > 1 else [compiled(*shares[0])]
        )

    def __call__(self, *arguments: Any, capacity: int | None = None) -> Any:
        import tensorflow as tf

        count = len(tf.nest.flatten(arguments)[0])
        least = -(-count // self._devices)
        size = -(-capacity // self._devices) if capacity else 1 << (least - 1).bit_length()
        while size // 4 >= least:
            size //= 4
        shares = [
            tf.nest.map_structure(lambda values: tf.constant(values[rows]), arguments)  # noqa: B023
            for rows in np.resize(np.arange(count), (self._devices, size))
        ]
        key = tuple((tuple(value.shape), value.dtype) for value in tf.nest.flatten(shares[0]))
        if key not in self._traces:
            self._traces[key] = tf.function(functools.partial(self._run), autograph=False)
        results = self._traces[key](*shares)
        return tf.nest.map_structure(lambda *parts: np.concatenate(parts)[:count], *results)


def strategy_from_environment() -> Any:
    """For all workers of `TF_CONFIG` if that is set, and otherwise for this machine's GPUs."""
    import tensorflow as tf

    if os.environ.get("TF_CONFIG"):
        return tf.distribute.MultiWorkerMirroredStrategy()
    return tf.distribute.MirroredStrategy()

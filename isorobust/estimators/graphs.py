"""Traces a function of clouds once, and runs it in the way that suits the device."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from isorobust.devices import on_accelerator

# XLA compiles one program per shape, so a CPU takes any batch in pieces of these sizes. Larger
# pieces fall out of the cache.
CPU_PIECES = (8, 1)
# Compiling takes a second or two. For clouds of ever new sizes it would never pay back.
MAX_COMPILED_SIZES = 4


class Graph:
    """`function(clouds, *per_cloud)` as a graph. Every argument and result has a batch axis.

    Args:
        function: What to trace.
        compiled: Whether to use XLA where the graph allows it.
    """

    def __init__(self, function: Callable[..., Any], compiled: bool) -> None:
        self.function = function
        self.compiled = compiled
        self._traces: dict[Any, Any] = {}
        self._compiled_sizes: set[int] = set()
        self._any_shape = True

    def __call__(self, *batches: Any) -> Any:
        if tf.inside_function():
            return self.function(*batches)
        if on_accelerator():
            return self._run(batches)
        results, start, total = [], 0, len(batches[0])
        while start < total:
            size = next(size for size in CPU_PIECES if size <= total - start)
            results.append(self._run([batch[start : start + size] for batch in batches]))
            start += size
        return tf.nest.map_structure(lambda *parts: tf.concat(parts, axis=0), *results)

    def _run(self, batches: Any) -> Any:
        tensors = [tf.convert_to_tensor(batch) for batch in batches]
        points = tensors[0].shape[1]
        if len(self._compiled_sizes) < MAX_COMPILED_SIZES:
            self._compiled_sizes.add(points)
        if self.compiled and points in self._compiled_sizes:
            try:
                return self._trace(tensors, compiled=True)(*tensors)
            except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
                self.compiled = False  # The graph holds an operation that XLA lacks.
        return self._trace(tensors, compiled=False)(*tensors)

    def _trace(self, tensors: list[tf.Tensor], compiled: bool) -> Any:
        """One trace for all batch sizes and point counts, unless the victim reads them."""
        if self._any_shape:
            shapes = [[None, None, tensors[0].shape[2]]] + [[None]] * (len(tensors) - 1)
            try:
                return self._traced(tensors, shapes, compiled)
            except Exception:  # Whatever it was, it comes again below if shapes are not to blame.
                self._any_shape = False
        return self._traced(tensors, [tensor.shape for tensor in tensors], compiled)

    def _traced(self, tensors: list[tf.Tensor], shapes: list[Any], compiled: bool) -> Any:
        specs = tuple(map(tf.TensorSpec, shapes, (tensor.dtype for tensor in tensors)))
        if (specs, compiled) not in self._traces:
            # The partial gives each trace a function of its own, or TensorFlow warns of retracing.
            function = tf.function(
                functools.partial(self.function), jit_compile=compiled, autograph=False
            )
            self._traces[specs, compiled] = function.get_concrete_function(*specs)
        return self._traces[specs, compiled]

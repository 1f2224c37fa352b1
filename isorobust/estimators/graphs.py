"""Traces a function of clouds once, and runs it in the way that suits the device."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from isorobust.devices import on_accelerator
from isorobust.distribution import Spread, Team

# XLA compiles one program per shape, so a CPU takes any batch in pieces of these sizes. A piece
# with more points than this falls out of the cache.
CPU_PIECES = (16, 4, 1)
MAX_PIECE_POINTS = 8192
# Two pieces run at once, so that the serial parts of one overlap the products of the other.
_THREADS = ThreadPoolExecutor(2, "isorobust")
# Compiling takes a second or two. For clouds of ever new sizes it would never pay back.
MAX_COMPILED_SIZES = 4
# What a graph raises that holds an operation which XLA lacks.
NOT_COMPILABLE = (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError)


class Graph:
    """`function(clouds, *per_cloud)` as a graph. Every argument and result has a batch axis.

    Args:
        function: What to trace.
        compiled: Whether to use XLA where the graph allows it.
        team: Whose devices share a compiled batch.
        whole: Whether a batch must stay in one piece.
        serial: Whether pieces must run one after another, as they must to repeat random draws.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        compiled: bool,
        team: Team | None = None,
        whole: bool = False,
        serial: bool = False,
    ) -> None:
        self.function = function
        self.compiled = compiled
        self._traces: dict[Any, Any] = {}
        self._compiled_sizes: set[tuple[Any, ...]] = set()
        self._whole, self._serial = whole, serial
        self._any_shape = not whole
        self._spread = Spread(team, function) if team and len(team.own) > 1 and not whole else None

    def __call__(self, *batches: Any) -> Any:
        """The function's result, as NumPy arrays unless this call is itself being traced."""
        if tf.inside_function():
            return self.function(*batches)
        arrays = [np.asarray(batch) for batch in batches]
        total, points, _ = arrays[0].shape
        sizes = [total] if self._whole or on_accelerator() else _piece_sizes(total, points)
        pieces = list(zip(*(np.split(a, np.cumsum(sizes)[:-1]) for a in arrays), strict=True))
        size = tuple(array.shape[1:] for array in arrays)
        if len(self._compiled_sizes) < MAX_COMPILED_SIZES:
            self._compiled_sizes.add(size)
        if self.compiled and size in self._compiled_sizes:
            try:
                return self._spread(*arrays) if self._spread else self._run(pieces, compiled=True)
            except NOT_COMPILABLE:
                self.compiled = False
        return self._run(pieces, compiled=False)

    def _run(self, pieces: list[Any], compiled: bool) -> Any:
        pieces = [[tf.constant(array) for array in piece] for piece in pieces]
        graphs = [self._trace(piece, compiled) for piece in pieces]
        # An uncompiled graph may call back into Python code that expects one thread.
        each = _THREADS.map if compiled and len(pieces) > 1 and not self._serial else map
        results = each(lambda graph, piece: graph(*piece), graphs, pieces)
        return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *results)

    def _trace(self, tensors: list[tf.Tensor], compiled: bool) -> Any:
        """One trace for all batch sizes and point counts, unless the victim reads them."""
        if self._any_shape:
            shapes = [[None] * tensor.shape.rank for tensor in tensors]
            shapes[0][2] = tensors[0].shape[2]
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


def _piece_sizes(total: int, points: int) -> list[int]:
    sizes = []
    for size in CPU_PIECES:
        if size * points <= MAX_PIECE_POINTS or size == 1:
            count, total = divmod(total, size)
            sizes += [size] * count
    return sizes

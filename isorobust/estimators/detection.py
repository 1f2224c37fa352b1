"""Learns how to call a victim, by calling it on two clouds."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from isorobust.estimators.batching import Batching
from isorobust.estimators.faces import FacesInput
from isorobust.estimators.guard import Guard
from isorobust.estimators.outputs import OutputChoice, OutputKey, UnclearOutputError
from isorobust.estimators.victims import Function, NumpyVictim, Sample, Victim, victim_types

# A fixed batch size is looked for among these, after the numbers in the model's error messages.
USUAL_BATCH_SIZES = (4, 8, 16, 32)
MAX_FIXED_BATCH_SIZE = 256


@dataclasses.dataclass
class Connector:
    """Checks the model's type now, and finds an adapter that works once there are clouds."""

    model: Any
    framework: str | None
    channels_first: bool | None
    preprocess: Function | None
    output_key: OutputKey | None
    guard: Guard

    def __post_init__(self) -> None:
        self._types = victim_types(self.model, self.framework)

    def find(self, sample: Sample, mesh: FacesInput | None, shared: bool) -> Victim:
        """`shared` says whether the user gave faces as `(F, 3)`, the form that is tried first."""
        forms = [mesh]
        if mesh and mesh.shared is None:
            forms = [mesh._replace(shared=each) for each in (shared, not shared)]
        errors: list[Exception] = []
        for batching in _batchings(self.model, sample, errors):
            for layout, form, kind in itertools.product(self.layouts(), forms, self._types):
                victim = self._adapter(kind, layout, form, batching)
                try:
                    _check_rows(victim, sample, any_rank=len(forms) == 1)
                except UnclearOutputError:
                    raise
                except Exception as error:  # The user's code may object in any way.
                    errors.append(error)
                    continue
                victim = self._keeping_gradients(victim, sample)
                victim.batching = _settled_batching(victim, sample)
                return victim
        _, points, columns = sample[0].shape
        raise ValueError(
            f"The model fails on clouds of {points} points with {columns} columns: "
            f"{str(errors[0]).strip() or type(errors[0]).__name__}\nIt was given one tensor "
            f"(B, {points}, {columns}), in batches of several sizes. If it takes something else, "
            'such as a dict, wrap it: Estimator(model, preprocess=lambda x: {"pos": x}).'
            + " If it also takes normals, give --normals."
            * (columns == 3)
        ) from errors[0]

    def layouts(self) -> list[bool]:
        """The values of `channels_first` to try, in order."""
        if self.channels_first is not None:
            return [self.channels_first]
        return [True, False] if declares_channels_first(self.model) else [False, True]

    def _adapter(
        self, kind: type[Victim], channels_first: bool, mesh: FacesInput | None, batching: Batching
    ) -> Victim:
        choice = OutputChoice(self.model, self.output_key)
        return kind(self.model, channels_first, self.preprocess, mesh, choice, batching, self.guard)

    def _keeping_gradients(self, victim: Victim, sample: Sample) -> Victim:
        """A function that answers arrays with tensors, like `lambda x: model(x)`, gets tensors."""
        if not isinstance(victim, NumpyVictim) or not victim.answers_in or self.framework:
            return victim
        (kind,) = victim_types(self.model, victim.answers_in)
        other = self._adapter(kind, victim.channels_first, victim.mesh, victim.batching)
        try:
            other.probe(*sample)
        except Exception:  # It does part of its work in NumPy.
            return victim
        return other


def declares_channels_first(model: Any) -> bool:
    """Whether this is an ART classifier whose `input_shape` is `(D, N)`."""
    shape = getattr(model, "input_shape", None) if hasattr(model, "nb_classes") else None
    return shape is not None and len(shape) == 2 and 3 <= (shape[0] or 0) < (shape[1] or np.inf)


def _batchings(model: Any, sample: Sample, errors: list[Exception]) -> Iterator[Batching]:
    """Any batch, and if that fails, the fixed sizes that an exported model may have."""
    # A SavedModel's signature does not check its batch, and may fail only in a later pass.
    signature = getattr(model, "structured_input_signature", None)
    specs = tf.nest.flatten(signature or getattr(model, "input_signature", None))
    shapes = [spec.shape for spec in specs if isinstance(spec, tf.TensorSpec)]
    size = next((shape[0] for shape in shapes if shape.rank == 3), None)
    yield Batching(size or 1, size)
    # An exporter's runtime names the size that it expects.
    named = [int(digits) for error in errors for digits in re.findall(r"\b\d+\b", str(error))]
    plausible = dict.fromkeys(size for size in named if 2 < size <= MAX_FIXED_BATCH_SIZE)
    # The cloud's own sizes are in most messages, so they come last.
    likeliest = sorted(plausible, key=lambda size: size in sample[0].shape)[:6]
    for size in dict.fromkeys((1, *likeliest, *USUAL_BATCH_SIZES)):
        yield Batching(size, size)


def _check_rows(victim: Victim, sample: Sample, any_rank: bool) -> None:
    """Raises unless a whole batch gets one row for each cloud."""
    size = max(victim.batching.least, min(victim.batching.most or 2, 2))
    output = victim.probe(*(part[np.arange(size) % 2] for part in sample))
    if output.shape[:1] != (size,) or (output.ndim > 2 and not any_rank):
        raise ValueError(f"for {size} clouds its output has shape {output.shape}")


def _settled_batching(victim: Victim, sample: Sample) -> Batching:
    """Two clouds work. One may not, since `squeeze()` then drops the batch axis too."""
    if victim.batching.most or _takes(victim, sample, 1):
        return victim.batching
    if not _takes(victim, sample, 3):
        return Batching(2, 2)
    # A graph splits a batch that is not fixed into pieces, down to single clouds.
    return Batching(4, 4) if victim.is_traced else Batching(least=2)


def _takes(victim: Victim, sample: Sample, size: int) -> bool:
    try:
        output = victim.probe(*(part[np.arange(size) % 2] for part in sample))
    except tf.errors.ResourceExhaustedError:
        raise
    except Exception:
        return False
    return output.shape[:1] == (size,)

"""Learns how to call a victim, and what it returns, by calling it on two clouds."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from isorobust.estimators.faces import FacesInput
from isorobust.estimators.graphs import Graph
from isorobust.estimators.victims import (
    Function,
    NumpyVictim,
    TensorFlowVictim,
    Victim,
    victim_types,
)

# Clouds and, for a mesh classifier, their faces.
Sample = list[np.ndarray]


@dataclasses.dataclass(frozen=True)
class Behaviour:
    """What a victim returns.

    Attributes:
        outputs: `"logits"`, `"probabilities"` or `"labels"`.
        num_classes: None if it returns labels.
        random: Whether two calls on the same clouds differed.
    """

    outputs: str
    num_classes: int | None
    random: bool


def connect(
    model: Any, framework: str | None, channels_first: bool | None, preprocess: Function | None
) -> Callable[[Sample, FacesInput | None, bool], Victim]:
    """Checks `model` now, and returns a function from a sample to an adapter that works.

    Its last argument says whether the user gave faces as `(F, 3)`, the form that is tried first.
    """
    types = victim_types(model, framework)
    layouts = [False, True] if channels_first is None else [channels_first]

    def find(sample: Sample, mesh: FacesInput | None, shared: bool) -> Victim:
        errors, forms = [], [mesh]
        if mesh and mesh.shared is None:
            forms = [mesh._replace(shared=each) for each in (shared, not shared)]
        for layout, form, victim_type in itertools.product(layouts, forms, types):
            try:
                victim = victim_type(model, layout, preprocess, form)
                if np.ndim(victim.predict(*sample)) > 2 and len(forms) > 1:
                    raise ValueError("its output has more than two axes")
            except Exception as error:  # The user's code may object in any way.
                errors.append(error)
                continue
            return _keeping_gradients(victim, sample) if len(types) > 1 else victim
        cause = str(errors[0]).strip() or type(errors[0]).__name__
        raise ValueError(
            f"The model fails on clouds of {sample[0].shape[1]} points with {sample[0].shape[2]} "
            f"columns: {cause}"
        ) from errors[0]

    return find


def _keeping_gradients(victim: Victim, sample: Sample) -> Victim:
    """A function that answers arrays with tensors, like `lambda x: model(x)`, is TensorFlow's."""
    if not isinstance(victim, NumpyVictim) or not tf.is_tensor(victim.output(*sample)):
        return victim
    traced = TensorFlowVictim(victim.model, victim.channels_first, victim.preprocess, victim.mesh)
    try:
        Graph(traced.output, compiled=False)(*sample)
    except Exception:  # It does part of its work in NumPy.
        return victim
    return traced


def observe(victim: Victim, inputs: Sample, outputs: str | None) -> Behaviour:
    """Calls the victim twice. A stated `outputs` wins over what its values suggest."""
    first, second, sample = victim.predict(*inputs), victim.predict(*inputs), inputs[0]
    one_each = first.shape in ((len(sample),), (len(sample), 1))
    are_labels = one_each and first.dtype.kind in "biuf" and (first % 1 == 0).all()
    are_scores = first.ndim == 2 and len(first) == len(sample) and not one_each
    if not (are_labels if outputs == "labels" else are_scores or (are_labels and not outputs)):
        raise ValueError(
            f"For {len(sample)} clouds the model returns {first.dtype} values of shape "
            f"{first.shape}. It must return a score per class, (B, C) with C of at least 2, or a "
            "whole-number label per cloud, (B,)."
        )
    if are_labels:
        return Behaviour("labels", None, random=bool((first != second).any()))
    sums_to_one = (first >= 0).all() and np.allclose(first.sum(axis=1), 1, atol=1e-2)
    return Behaviour(
        outputs or ("probabilities" if sums_to_one else "logits"),
        num_classes=first.shape[1],
        random=not np.allclose(first, second, rtol=1e-4, atol=1e-6, equal_nan=True),
    )

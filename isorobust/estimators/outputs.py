"""Finds the class scores among a model's outputs, or asks which they are."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import softmax

# An index or a key, or several of them for nested outputs.
OutputKey = int | str | tuple[int | str, ...]
Path = tuple[int | str, ...]


class UnclearOutputError(ValueError):
    """The model runs, but only its user can say how to read what it returns."""


def as_array(values: Any) -> np.ndarray:
    """An array or a tensor of any framework, in NumPy. Half precision becomes float32."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.dequantize() if values.is_quantized else values
        is_narrow = values.is_floating_point() and values.element_size() < 4
        values = values.float() if is_narrow else values
    values = np.asarray(values)
    return values.astype(np.float32) if values.dtype.name.endswith("float16") else values


def are_probabilities(scores: np.ndarray) -> bool:
    """Whether the rows of `(B, C)` are non-negative and sum to 1."""
    scores = scores[~np.isnan(scores).any(axis=1)]
    return bool((scores >= 0).all() and np.allclose(scores.sum(axis=1), 1, atol=1e-2))


class OutputChoice:
    """Takes the scores from what a model returns. The first call decides where they are.

    Args:
        model: A Keras model names the outputs that it returns as a list.
        key: The user's own answer, if any.
    """

    def __init__(self, model: Any, key: OutputKey | None) -> None:
        self._names = getattr(model, "output_names", None) or ()
        self._path = key if key is None or isinstance(key, tuple) else (key,)
        self.note: str | None = None

    def __call__(self, output: Any, count: int | None) -> Any:
        """`count` is the number of clouds, which only the first call needs."""
        entries = _entries(output)
        if self._path is None:
            self._path = self._choose(entries, count)
        if self._path not in entries:
            known = ", ".join(_shown(path) for path in entries if path) or "a single output"
            raise UnclearOutputError(
                f"The model has no output {_shown(self._path)}. It returns {known}."
            )
        return entries[self._path]

    def _choose(self, entries: dict[Path, Any], count: int | None) -> Path:
        if len(entries) == 1:
            return next(iter(entries))
        names: dict[Path, str] = {(index,): name for index, name in enumerate(self._names)}
        named = [path for path in entries if names.get(path, path[-1]) == "logits"]
        if len(named) == 1:
            return named[0]
        candidates = {
            path: as_array(values)
            for path, values in entries.items()
            if _rank(values) in (1, 2) and len(values) == count
        }
        if not candidates:
            raise ValueError(f"none of its {len(entries)} outputs has a score for each cloud")
        path = _evident(candidates)
        listed = ", ".join(f"{_shown(key)} of shape {_shape(v)}" for key, v in candidates.items())
        if path is None:
            raise UnclearOutputError(
                "Several of the model's outputs could be its class scores, and none is named "
                f"'logits': {listed}. Say which with Estimator(model, output_key=...), or "
                "--output_key."
            )
        self.note = (
            f"The class scores are taken from the model's output {_shown(path)}, of shape "
            f"{_shape(candidates[path])}."
        )
        return path


def _entries(output: Any, path: Path = ()) -> dict[Path, Any]:
    """Each tensor of a nested output, by its path."""
    if hasattr(output, "_asdict"):
        output = output._asdict()
    elif dataclasses.is_dataclass(output) and not isinstance(output, Mapping):
        output = {field.name: getattr(output, field.name) for field in dataclasses.fields(output)}
    elif _holds_several(output):
        output = dict(enumerate(output))
    if not isinstance(output, Mapping):
        return {path: output}
    parts = (_entries(value, (*path, key)) for key, value in output.items())
    return {key: value for part in parts for key, value in part.items()}


def _holds_several(output: Any) -> bool:
    """A list may instead be a single output, with a number or a row for each cloud."""
    if isinstance(output, tuple):
        return not all(map(np.isscalar, output))
    return isinstance(output, list) and any(
        isinstance(part, Mapping) or _rank(part) > 1 for part in output
    )


def _rank(values: Any) -> int:
    shape = getattr(values, "shape", ())
    # Within a graph, even the rank may be unknown.
    return 2 if getattr(shape, "rank", 0) is None else len(shape)


def _evident(candidates: dict[Path, np.ndarray]) -> Path | None:
    """The output that must be the scores. Size proves nothing: features can be narrow."""
    if len(candidates) == 1:
        return next(iter(candidates))
    tables = {
        path: values
        for path, values in candidates.items()
        if values.dtype.kind == "f" and values.ndim == 2 and values.shape[1] > 1
    }
    # Logits come first, since they do not saturate.
    for path in sorted(tables, key=lambda path: are_probabilities(tables[path])):
        if all(_follows_from(tables[path], other) for other in candidates.values()):
            return path
    first = next(iter(candidates))
    normalised = [path for path, values in tables.items() if _is_normalised(values)]
    return first if normalised == [first] else None


def _is_normalised(scores: np.ndarray) -> bool:
    return are_probabilities(scores) or are_probabilities(np.exp(scores.clip(max=1)))


def _follows_from(scores: np.ndarray, other: np.ndarray) -> bool:
    """Whether `other` holds the same probabilities as `scores`, or their top class."""
    if other.size == len(scores):
        return np.array_equal(other.reshape(-1), scores.argmax(axis=1))
    if other.shape != scores.shape:
        return False
    ours, theirs = (v if are_probabilities(v) else softmax(v, axis=1) for v in (scores, other))
    return np.allclose(ours, theirs, atol=1e-4)


def _shown(path: Path) -> str:
    return repr(path[0] if len(path) == 1 else path)


def _shape(values: np.ndarray) -> str:
    return f"(B, {values.shape[1]})" if values.ndim == 2 else "(B,)"

"""Learns what a victim's output means, by calling it on a few clouds."""

import contextlib
import dataclasses
from collections.abc import Iterator

import numpy as np

from isorobust.estimators.notes import Notes
from isorobust.estimators.outputs import UnclearOutputError, are_probabilities
from isorobust.estimators.victims import Sample, Victim

# A logit leaves the range from 0 to 1 on some of these multiples of a cloud, and a sigmoid cannot.
PROBE_SCALES = (1, -1, 1e-3, 10, -1e3)


@dataclasses.dataclass(frozen=True)
class Behaviour:
    """What a victim returns.

    Attributes:
        outputs: `"logits"`, `"probabilities"` or `"labels"`.
        num_classes: None if it returns labels.
        random: Whether two calls on the same clouds differed.
        one_score: Whether it returns only the logit or probability of class 1, of two classes.
    """

    outputs: str
    num_classes: int | None
    random: bool
    one_score: bool = False

    def read(self, output: np.ndarray) -> np.ndarray:
        """Scores `(B, C)` or labels `(B,)`, from what the model has returned for a batch."""
        if np.isnan(output).any():
            raise ValueError("The model returns NaN for a cloud with finite coordinates.")
        if self.num_classes and not self.one_score:
            return output
        values = output.reshape(-1).astype(float)
        if self.outputs == "logits":
            return np.stack([np.zeros_like(values), values], axis=1)
        # What passed for labels may be a sigmoid that was saturated. Rounding reads both rightly.
        fits = ((values >= 0) & (values <= 1)) | (self.outputs == "labels") & _is_whole(values)
        if not fits.all():
            raise UnclearOutputError(
                f"The model's one output was read as {self.outputs}, but it now returns "
                f'{values[~fits][0]:g}. If that is a logit, use Estimator(model, outputs="logits").'
            )
        return values.round() if self.outputs == "labels" else np.stack([1 - values, values], 1)


def sample_of(clouds: list[np.ndarray]) -> np.ndarray:
    """The first cloud and a squashed copy of the last, so that the two differ."""
    pair = np.array([clouds[0], clouds[-1]], np.float32)
    pair[1, :, :2] *= (0.5, 0.75)
    return pair


def variants(sample: Sample, scales: tuple[float, ...]) -> Iterator[Sample]:
    """The sample at each scale, with its axes in each cyclic order."""
    for scale in scales:
        for shift in range(3):
            yield [_variant(sample[0], shift, scale), *sample[1:]]


def _variant(clouds: np.ndarray, shift: int, scale: float) -> np.ndarray:
    return np.concatenate([scale * np.roll(clouds[..., :3], shift, -1), clouds[..., 3:]], axis=-1)


def observe(victim: Victim, sample: Sample, outputs: str | None, notes: Notes) -> Behaviour:
    """Also makes a victim whose clouds affect each other take them one at a time.

    A stated `outputs` wins over what the values suggest.
    """
    first = victim.probe(*sample)
    one_each = first.shape[1:] in ((), (1,))
    is_numeric = first.dtype.kind in "biuf"
    are_whole = is_numeric and one_each and _is_whole(first).all()
    if not (are_whole if outputs == "labels" else is_numeric and first.ndim <= 2):
        raise ValueError(
            f"For {len(first)} clouds the model returns {first.dtype} values of shape "
            f"{first.shape}. It must return a score per class, (B, C), one logit or probability "
            "for two classes, or a whole-number label per cloud, (B,)."
        )
    random = not _are_equal(first, victim.probe(*sample, draw=1))
    if _is_per_point(victim, sample, first):
        raise UnclearOutputError(
            f"The model returns a value for each of the {first.shape[1]} points, (B, N), not a "
            "score for each class. If it takes clouds as (B, 3, N), say so with "
            "Estimator(model, channels_first=True). Otherwise pool its output over the points."
        )
    if _depends_on_batch(victim, sample, first, random):
        victim.batching = victim.batching._replace(most=1)
        first = victim.probe(*sample)
        notes.warn(_note_on_batches(first))
    if not one_each:
        outputs = outputs or ("probabilities" if are_probabilities(first) else "logits")
        return Behaviour(outputs, first.shape[1], random)
    kind = outputs or _kind_of_one(victim, sample, first)
    if kind == "labels":
        return Behaviour(kind, None, random)
    name, threshold = ("logit", 0) if kind == "logits" else ("probability", 0.5)
    (notes.add if outputs else notes.warn)(
        f"The model has one output, which is read as the {name} of class 1: there are two "
        f"classes, and a value above {threshold} means class 1."
    )
    return Behaviour(kind, 2, random, one_score=True)


def _is_whole(values: np.ndarray) -> np.ndarray:
    return np.isfinite(values) & (np.round(values.astype(float)) == values)


def _are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    noise = 1e-6 + 1e-5 * np.abs(first[np.isfinite(first)], dtype=float).max(initial=0)
    return np.allclose(first, second, rtol=1e-4, atol=noise, equal_nan=True)


def _is_per_point(victim: Victim, sample: Sample, first: np.ndarray) -> bool:
    clouds, *faces = sample
    if first.shape != clouds.shape[:2] or first.shape[1] == 1:
        return False
    # There may also be as many classes as points, but their number does not follow the cloud's.
    with contextlib.suppress(Exception):  # The model may take only this many points.
        longer = np.concatenate([clouds, clouds[:, :1]], axis=1)
        return victim.probe(longer, *faces).shape != first.shape
    backwards = victim.probe(clouds[:, ::-1].copy(), *faces)
    return _are_equal(first, backwards[:, ::-1]) and not _are_equal(first, backwards)


def _depends_on_batch(victim: Victim, sample: Sample, first: np.ndarray, random: bool) -> bool:
    """Whether a cloud's output changes when only the other clouds of its batch do."""
    if victim.batching.most == 1:
        return False
    if random and not _are_equal(first, victim.probe(*sample)):
        # Its draws cannot be repeated. But only statistics of the batch are worth writing down.
        return victim.guard.undoes_writes
    for row in 0, 1:
        twins = [part[[row, row]] for part in sample]
        if not _are_equal(first[row], (output := victim.probe(*twins))[row]):
            return _are_equal(output, victim.probe(*twins))  # Or else it was chance.
    are_labels = first.size == len(first) and bool(_is_whole(first).all())
    return are_labels and _labels_follow_batch(victim, sample)


def _labels_follow_batch(victim: Victim, sample: Sample) -> bool:
    """A label changes less easily than a score, so more clouds meet a more intrusive neighbour."""

    def labels(scale: float) -> np.ndarray:
        clouds = np.concatenate([each[0] for each in variants(sample, (1,))]).repeat(2, axis=0)
        clouds[1::2] = _variant(sample[0][0], 0, scale)
        return victim.probe(clouds, *(faces[[0] * len(clouds)] for faces in sample[1:]))[::2]

    with contextlib.suppress(Exception):  # The model need not take clouds of any extent.
        near_small, near_large = labels(0.1), labels(4)
        return not _are_equal(near_small, near_large) and _are_equal(near_large, labels(4))
    return False


def _note_on_batches(alone: np.ndarray) -> str:
    note = (
        "The model's scores for a cloud depend on the other clouds in its batch, as with a softmax "
        "or a normalisation over the batch. So each cloud is searched and judged alone."
    )
    if alone.dtype.kind == "f" and _are_equal(alone[0], alone[1]):
        note += (
            " Alone, different clouds get the same scores, so a failed attack says nothing about "
            "robustness. Check the axis of the softmax, and that batch norm is in inference mode."
        )
    return note


def _kind_of_one(victim: Victim, sample: Sample, first: np.ndarray) -> str:
    """Whether one number for each cloud is a label, a probability or a logit."""
    if first.dtype.kind != "f":
        return "labels"
    if victim.shows_logits(sample):
        return "probabilities"
    values = first.reshape(-1)
    for probe in variants(sample, PROBE_SCALES):
        with contextlib.suppress(Exception):  # The model need not take clouds of any extent.
            values = np.append(values, victim.probe(*probe))
        values = values[np.isfinite(values)]
        if not _is_whole(values).all() and ((values < 0) | (values > 1)).any():
            return "logits"
    if _is_whole(values).all():
        return "labels"
    if values.min() < 0.01 or values.max() > 0.99:
        return "probabilities"
    raise UnclearOutputError(
        f"The model returns one number for each cloud, from {values.min():.2f} to "
        f"{values.max():.2f} so far, which may be a logit or a probability. Say which with "
        'Estimator(model, outputs="logits") or outputs="probabilities", or with --outputs.'
    )

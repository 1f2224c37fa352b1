"""Labels and class names in the forms that users have them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np


def class_indices(labels: np.ndarray, count: int, num_classes: int | None) -> np.ndarray:
    """Class indices `(B,)`, from indices `(B,)` or `(B, 1)`, or from one-hot rows `(B, C)`."""
    if labels.ndim not in (1, 2) or len(labels) != count:
        raise ValueError(f"There are {count} clouds, but labels of shape {labels.shape}.")
    if labels.dtype.kind not in "biuf" or not np.isfinite(labels).all():
        raise ValueError("Labels must be class indices or one-hot rows, with no text and no NaN.")
    if labels.ndim == 2 and labels.shape[1] > 1:
        if num_classes not in (None, labels.shape[1]):
            raise ValueError(
                f"One-hot labels have {labels.shape[1]} columns, but there are {num_classes} "
                "classes."
            )
        if ((labels == labels.max(axis=1, keepdims=True)).sum(axis=1) > 1).any():
            raise ValueError("A row of the one-hot labels marks no class, or more than one.")
        return labels.argmax(axis=1)
    labels = labels.reshape(count).astype(float)
    wrong = (labels % 1 != 0) | (labels < 0) | (labels >= (num_classes or 2**24))
    if wrong.any():
        known = f"from 0 to {num_classes - 1}" if num_classes else "from 0 up"
        raise ValueError(
            f"Label {labels[wrong][0]:g} of cloud {wrong.argmax()} is out of range: "
            f"classes are whole numbers {known}."
        )
    return labels.astype(np.int64)


def are_indices(names: Collection[str]) -> bool:
    """Whether these distinct names are class indices, which sorting gets wrong from 10 on."""
    are_numbers = all(re.fullmatch(r"[0-9]{1,4}", name) for name in names)
    return are_numbers and len({int(name) for name in names}) == len(names)


def find_names(wanted: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """The index in `known` of each wanted name, or -1.

    A name that is not there matches one that differs in case and word breaks, provided that
    neither list has a second name of that kind.

    >>> find_names(["a", "Night Stand", "B", "b"], ["A", "a", "night_stand", "b"])
    array([ 1,  2, -1,  3])
    """
    exact = {name: index for index, name in enumerate(known)}
    loose = {_plain(name): index for index, name in enumerate(known)}
    spellings = Counter(_plain(name) for name in (*set(wanted), *known))

    def find(name: str) -> int:
        is_unique = spellings[_plain(name)] == 2 and _plain(name) in loose
        return exact.get(name, loose[_plain(name)] if is_unique else -1)

    return np.array([find(name) for name in wanted], np.int64)


def _plain(name: str) -> str:
    """A class name without its case and word breaks. Signs and breaks in numbers are kept."""
    name = unicodedata.normalize("NFC", name).casefold().strip()
    name = re.sub(r"(?<=\d)[\s_-]+(?=\d)", "/", name)
    return re.sub(r"(?<=[^\s_-])[\s_-]+(?=[^\s_-])", "", name)

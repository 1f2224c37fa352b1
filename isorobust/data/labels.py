"""Labels in the forms that users have them."""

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

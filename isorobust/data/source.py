"""What each kind of data offers before it becomes a `Dataset`."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from isorobust.data.files import Shape


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """Shapes that are read one by one. The other fields are those of `Dataset`.

    Attributes:
        read: From ascending indices to those shapes. Vertices may have columns after xyz.
        count: Of shapes.
        raw: Whether these are loose files, and not a set that someone prepared for a model.
        spread_first: Whether a cloud's first points are an even sample of it.
    """

    read: Callable[[np.ndarray], Iterator[Shape]]
    count: int
    labels: np.ndarray | None = None
    class_names: tuple[str, ...] | None = None
    up_axis: str | None = None
    names: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    mirrored: bool = False
    raw: bool = False
    spread_first: bool = False

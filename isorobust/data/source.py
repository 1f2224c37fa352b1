"""What each kind of data offers before it becomes a `Dataset`."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from isorobust.data.files import Shape


@dataclasses.dataclass(frozen=True, eq=False)
class AnnotatedShape(Shape):
    """A shape with further values for each point, such as its `parts`, by name."""

    annotations: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)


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
    is_modelnet: bool = False
    raw: bool = False
    spread_first: bool = False


def joined(sources: Sequence[Source]) -> Source:
    """One source after another. They must be alike in all but their shapes."""
    starts = np.cumsum([0, *(source.count for source in sources)])

    def read(rows: np.ndarray) -> Iterator[Shape]:
        for source, start, stop in zip(sources, starts, starts[1:], strict=False):
            yield from source.read(rows[(start <= rows) & (rows < stop)] - start)

    labels = [source.labels for source in sources if source.labels is not None]
    return dataclasses.replace(
        sources[0],
        read=read,
        count=int(starts[-1]),
        labels=np.concatenate(labels) if labels else None,
        names=tuple(name for source in sources for name in source.names or ()) or None,
        notes=tuple(dict.fromkeys(note for source in sources for note in source.notes)),
    )

"""What the builders share: finding the user's copy of a release, and counting what it holds."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import h5py
import numpy as np
import tensorflow_datasets as tfds

from isorobust.data.folders import visible

Example = dict[str, Any]
# How to read each shape of a split, by its name. Listing is quick, and reading is put off.
Listing = dict[str, Callable[[], Example]]
ARCHIVE_ENDINGS = (".zip", ".tar", ".tar.gz", ".tgz")
SEARCH_DEPTH = 3


@dataclasses.dataclass(eq=False, kw_only=True)
class Release(tfds.core.BuilderConfig):
    """One published form of a dataset.

    Attributes:
        archive: The name of the file that its authors published.
        url: Where they did, if that host still answers.
        counts: The shapes in each split of a whole copy.
        up_axis: `"y"` or `"z"`.
        list_split: From a folder and a split to its shapes; empty for another folder.
        extras: The features beside `points`, `label` and `name`.
        raw: Whether the clouds still have to be centred and scaled.
        spread_first: Whether a cloud's first points are an even sample of it.
    """

    archive: str
    url: str | None = None
    counts: Mapping[str, int]
    up_axis: str = "y"
    list_split: Callable[[Path, str], Listing]
    extras: Sequence[str] = ()
    raw: bool = False
    spread_first: bool = False


class ReleaseBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Builds the configured `Release` from a folder or archive in the manual directory."""

    VERSION = tfds.core.Version("1.0.0")
    RELEASE_NOTES: ClassVar = {"1.0.0": "Initial release."}
    MANUAL_DOWNLOAD_INSTRUCTIONS = """
    Put the archive that the config's description names, or the folder unpacked from it, in
    `manual_dir` (by default ~/tensorflow_datasets/downloads/manual).
    """
    CLASS_NAMES: ClassVar[Sequence[str]]
    HOMEPAGE: ClassVar[str]
    TERMS: ClassVar[str]

    def _info(self) -> tfds.core.DatasetInfo:
        release = self.builder_config
        vectors, indices = _per_point((None, 3), np.float32), _per_point((None,), np.int32)
        extras = {"normals": vectors, "parts": indices, "mask": indices}
        features = {
            "points": _per_point((None, 3), np.float32),
            "label": tfds.features.ClassLabel(names=self.CLASS_NAMES),
            "name": tfds.features.Text(),
            **{name: extras[name] for name in release.extras},
        }
        return self.dataset_info_from_configs(
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("points", "label"),
            homepage=self.HOMEPAGE,
            license=self.TERMS,
            metadata=tfds.core.MetadataDict(
                up_axis=release.up_axis, raw=release.raw, spread_first=release.spread_first
            ),
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        release, splits = self.builder_config, self._find(dl_manager)
        counts = {split: len(listing) for split, listing in splits.items()}
        notes = []
        if counts != release.counts:
            found = ", ".join(
                f"{split} {counts[split]:,} of {n:,}" for split, n in release.counts.items()
            )
            notes.append(
                f"This is a partial or altered copy of {self.name}/{release.name}: {found} shapes. "
                f"To build it again, delete {self.data_dir_root}/{self.name}/{release.name}."
            )
            warnings.warn(notes[0], stacklevel=1)
        self.info.metadata.update(complete=not notes, official_counts=release.counts, notes=notes)
        return {split: self._generate_examples(found) for split, found in splits.items() if found}

    def _generate_examples(self, listing: Listing) -> Iterator[tuple[str, Example]]:
        for name, read in listing.items():
            yield name, read() | {"name": name}

    def _find(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Listing]:
        release = self.builder_config
        try:
            manual = Path(dl_manager.manual_dir)
        except AssertionError:  # It is missing or empty, and has no public name then.
            manual = Path(dl_manager._manual_dir)
        advice = f"Put {release.archive}, or the folder unpacked from it, in {manual}."
        for place in self._places(dl_manager, manual, advice):
            for folder in _folders(place, SEARCH_DEPTH):
                splits = {split: release.list_split(folder, split) for split in release.counts}
                if any(splits.values()):
                    return splits
        raise FileNotFoundError(f"Found no copy of {self.name}/{release.name}. {advice}")

    def _places(
        self, dl_manager: tfds.download.DownloadManager, manual: Path, advice: str
    ) -> Iterator[Path]:
        """Where the release may be, cheapest first."""
        release = self.builder_config
        if manual.is_dir():
            yield manual
            stem = release.archive.removesuffix(".zip").lower()
            for file in visible(manual):
                if file.name.lower().startswith(stem) and file.name.lower().endswith(
                    ARCHIVE_ENDINGS
                ):
                    yield Path(dl_manager.extract(file))
        if release.url:
            try:
                yield Path(dl_manager.download_and_extract(release.url))
            except Exception as error:  # A host can fail in many ways, and the cure is the same.
                raise FileNotFoundError(f"Cannot download {release.url}. {advice}") from error


def _per_point(shape: tuple[int | None, ...], dtype: type) -> tfds.features.Tensor:
    return tfds.features.Tensor(shape=shape, dtype=dtype, encoding=tfds.features.Encoding.BYTES)


def _folders(root: Path, depth: int) -> Iterator[Path]:
    level = [root]
    for _ in range(depth):
        yield from level
        level = [entry for folder in level for entry in visible(folder) if entry.is_dir()]
    yield from level


def list_shards(paths: Sequence[Path], keys: Mapping[str, str]) -> Listing:
    """The shapes of HDF5 shards. `keys` gives the stored name of each per-point feature."""

    def read(path: Path, row: int) -> Example:
        shard = whole(path, ("label", *keys.values()))
        example = {feature: shard[key][row] for feature, key in keys.items()}
        vectors = ("points", "normals")
        example = {
            k: v.astype(np.float32 if k in vectors else np.int32) for k, v in example.items()
        }
        return example | {"label": int(shard["label"][row].item())}

    # A shard is compressed in large chunks, so it is read whole, once.
    @functools.lru_cache(maxsize=1)
    def whole(path: Path, names: tuple[str, ...]) -> dict[str, np.ndarray]:
        with h5py.File(path, "r") as file:
            return {name: file[name][...] for name in names}

    listing: Listing = {}
    for path in paths:
        with open_shard(path) as file:
            rows = range(len(file["label"]))
        listing |= {f"{path.stem}_{row}": functools.partial(read, path, row) for row in rows}
    return listing


def open_shard(path: Path) -> h5py.File:
    try:
        return h5py.File(path, "r")
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error}") from error


def pointnet_shards(folder: Path, split: str, with_parts: bool) -> list[Path]:
    """ModelNet40's and ShapeNetPart's shards share their names, but only the latter have parts."""
    found = []
    for path in sorted(folder.glob(f"ply_data_{split}*.h5")):
        with open_shard(path) as file:
            found += [path] if ("pid" in file) == with_parts else []
    return found


def read_table(path: Path, columns: int, delimiter: str | None = None) -> np.ndarray:
    """One of the releases' own text files, as float32."""
    try:
        table = np.loadtxt(path, np.float32, delimiter=delimiter, ndmin=2)
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from error
    if table.shape[1] != columns or not len(table):
        raise ValueError(f"Cannot read {path}: it must have rows of {columns} numbers.")
    return table

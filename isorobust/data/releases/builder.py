"""Turns the user's copy of a release into a dataset of TensorFlow Datasets."""

import dataclasses
import functools
import types
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import file_utils

from isorobust.data.files import Shape
from isorobust.data.folders import visible
from isorobust.data.labels import find_names
from isorobust.data.preparation import as_points
from isorobust.data.releases import RELEASES
from isorobust.data.releases.release import Release, Splits
from isorobust.data.source import Source
from isorobust.geometry.sampling import to_unit_sphere

ARCHIVE_ENDINGS = (".zip", ".tar", ".tar.gz", ".tgz")
SEARCH_DEPTH = 3
MESH_POINTS = 2048
FIRST_VERSION = "1.0.0"
VECTORS = ("points", "normals")


@dataclasses.dataclass(eq=False, kw_only=True)
class ReleaseConfig(tfds.core.BuilderConfig):
    """The config that builds one release."""

    release: Release


def configs_of(dataset: str) -> list[ReleaseConfig]:
    """A config for each release of the dataset."""
    return [
        ReleaseConfig(
            name=release.name.partition("/")[2],
            description=release.description,
            version=tfds.core.Version(release.version),
            supported_versions=[FIRST_VERSION] if release.version != FIRST_VERSION else [],
            release=release,
        )
        for release in RELEASES[dataset]
    ]


class ReleaseBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Builds the configured release from a folder or archive in the manual directory.

    Unless a version is asked for, it opens a copy that was prepared at the first version in place
    of building the latest, since the archive may be gone.
    """

    VERSION = tfds.core.Version(FIRST_VERSION)
    RELEASE_NOTES: ClassVar = {
        "1.0.0": "Initial release.",
        "1.1.0": "The raw and hdf5 configs of ModelNet have normals.",
    }
    MANUAL_DOWNLOAD_INSTRUCTIONS = """
    Put the archive that the config's description names, or the folder unpacked from it, in
    `manual_dir` (by default ~/tensorflow_datasets/downloads/manual).
    """

    def __init__(self, *, version: Any = None, **options: Any) -> None:
        super().__init__(version=version or self._prepared_version(**options), **options)
        # `items` loads the stored metadata, which may be from before these rules were known.
        self.info.metadata.update(self.info.metadata.items(), **self._conventions())

    @classmethod
    def _prepared_version(cls, data_dir: Any = None, config: Any = None, **_: Any) -> str | None:
        """The latest version of this config that is on disk, if any is."""
        config = config or cls.BUILDER_CONFIGS[0]
        known = cls.builder_configs.get(getattr(config, "name", config))
        if known is None:
            return None
        release = known.release
        roots = file_utils.list_data_dirs(given_data_dir=data_dir)
        for version in release.version, FIRST_VERSION:
            if any(tfds.core.Path(root, release.name, version).exists() for root in roots):
                return version
        return None

    def _conventions(self) -> dict[str, Any]:
        release = self.builder_config.release
        return {
            "up_axis": release.up_axis,
            "mirrored": release.mirrored,
            "raw": release.raw and not release.meshes,
            "spread_first": release.spread_first or release.meshes,
        }

    def _info(self) -> tfds.core.DatasetInfo:
        release = self.builder_config.release
        extras = release.extras if self.version == release.version else ()
        features = {
            "label": tfds.features.ClassLabel(names=release.class_names),
            "name": tfds.features.Text(),
            **{name: _per_point(name) for name in ("points", *extras)},
        }
        return self.dataset_info_from_configs(
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("points", "label"),
            homepage=release.homepage,
            license=release.terms,
            metadata=tfds.core.MetadataDict(),
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        release, splits = self.builder_config.release, self._find(dl_manager)
        counts = {split: splits[split].count if split in splits else 0 for split in release.counts}
        advice = f"To build it again, delete {self.data_dir_root}/{release.name}."
        notes = [f"{note} {advice}" for note in release.shortfall(counts)]
        for note in notes:
            warnings.warn(note, stacklevel=1)
        self.info.metadata.update(complete=not notes, official_counts=release.counts, notes=notes)
        return {split: self._generate_examples(source) for split, source in splits.items()}

    def _generate_examples(self, source: Source) -> Iterator[tuple[str, dict[str, Any]]]:
        release = self.builder_config.release
        assert source.names is not None
        labels = find_names(source.class_names or release.class_names, release.class_names)
        shapes = source.read(np.arange(source.count))
        for name, label, shape in zip(source.names, labels[source.labels], shapes, strict=True):
            if release.meshes:
                cloud = to_unit_sphere(as_points(shape, name, MESH_POINTS, normals=True))
                name, shape = Path(name).stem, Shape(cloud[:, :3], normals=cloud[:, 3:])
            values = {"points": shape.vertices[:, :3], "normals": shape.normals}
            values |= getattr(shape, "annotations", {})
            example = {key: _stored(key, values.get(key)) for key in ("points", *release.extras)}
            yield name, example | {"label": int(label), "name": name}

    def _find(self, dl_manager: tfds.download.DownloadManager) -> Splits:
        release = self.builder_config.release
        try:
            manual = Path(dl_manager.manual_dir)
        except AssertionError:  # It is missing or empty, and has no public name then.
            manual = Path(dl_manager._manual_dir)
        advice = f"Put {release.archive}, or the folder unpacked from it, in {manual}."
        for place in self._places(dl_manager, manual, advice):
            for folder in _folders(place, SEARCH_DEPTH):
                found = release.find(folder, release.extras)
                if splits := {split: found[split] for split in release.counts if split in found}:
                    return splits
        raise FileNotFoundError(f"Found no copy of {release.name}. {advice}")

    def _places(
        self, dl_manager: tfds.download.DownloadManager, manual: Path, advice: str
    ) -> Iterator[Path]:
        """Where the release may be, cheapest first."""
        release = self.builder_config.release
        if manual.is_dir():
            yield manual
            stem = release.archive.removesuffix(".zip").lower()
            for file in visible(manual):
                name = file.name.lower()
                if name.startswith(stem) and name.endswith(ARCHIVE_ENDINGS):
                    yield Path(dl_manager.extract(file))
        if release.url:
            try:
                yield Path(dl_manager.download_and_extract(release.url))
            except Exception as error:  # A host can fail in many ways, and the cure is the same.
                raise FileNotFoundError(f"Cannot download {release.url}. {advice}") from error


def builder_of(dataset: str, extras: Collection[str], **options: Any) -> ReleaseBuilder:
    """The builder of one of `RELEASES`, at a version that has these extras if any has."""
    builder = _builder_class(dataset)(**options)
    release = builder.builder_config.release
    lacking = set(extras).intersection(release.extras).difference(builder.info.features)
    if lacking and "version" not in options:
        return _builder_class(dataset)(**options, version=release.version)
    return builder


@functools.cache
def _builder_class(dataset: str) -> type[ReleaseBuilder]:
    """It shares its files with the class that `tfds_builders` registers under the same name."""
    fields = {"name": dataset, "BUILDER_CONFIGS": configs_of(dataset), "__module__": __name__}
    options = {"skip_registration": True}
    return types.new_class(dataset, (ReleaseBuilder,), options, lambda body: body.update(fields))


def _per_point(name: str) -> tfds.features.Tensor:
    shape, dtype = ((None, 3), np.float32) if name in VECTORS else ((None,), np.int32)
    return tfds.features.Tensor(shape=shape, dtype=dtype, encoding=tfds.features.Encoding.BYTES)


def _stored(name: str, values: np.ndarray | None) -> np.ndarray:
    """Values for each point in their feature's type. Those that a copy lacks are left empty."""
    if name in VECTORS:
        return np.asarray([] if values is None else values, np.float32).reshape(-1, 3)
    return np.asarray([] if values is None else values, np.int32)


def _folders(root: Path, depth: int) -> Iterator[Path]:
    level = [root]
    for _ in range(depth):
        yield from level
        level = [entry for folder in level for entry in visible(folder) if entry.is_dir()]
    yield from level

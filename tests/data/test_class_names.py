"""Labels and class names mean what the user means by them."""

import os
import sys

import h5py
import numpy as np
import pytest

from isorobust.data import Dataset, load_dataset
from isorobust.data.arrays import read_class_names


def write_clouds(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(root / path, np.eye(3))


def classes(data):
    return [data.class_names[label] for label in data.labels]


def one_of_each(*names):
    return Dataset(np.ones((len(names), 4, 3)), np.arange(len(names)), names)


@pytest.mark.parametrize("pair", [("A", "a"), ("M1-2", "M12"), ("-1", "1"), ("a b", "ab")])
def test_names_that_look_alike_stay_apart(pair, tmp_path, x):
    assert one_of_each(*pair).matched(["z", *pair[::-1]], None).labels.tolist() == [2, 1]
    with pytest.raises(ValueError, match=f"no class named {pair[0]}"):
        one_of_each(*pair).matched(["z", pair[1]], None)
    np.savez(tmp_path / "a.npz", points=x[:2], labels=pair)
    for name in pair:
        assert classes(load_dataset(tmp_path / "a.npz", classes=[name])) == [name]


@pytest.mark.parametrize(
    ("ours", "theirs"), [("-1", ["1"]), ("M1-2", ["M12"]), ("B-", ["B"]), ("AB", ["Ab", "aB"])]
)
def test_a_doubtful_name_is_not_matched(ours, theirs):
    with pytest.raises(ValueError, match="no class named"):
        one_of_each(ours).matched(theirs, None)


def test_a_name_matches_loosely_where_that_is_unique(tmp_path):
    data = one_of_each("Night Stand", "M1-2", "cafe\u0301")
    assert data.matched(["caf\u00e9", "m1_2", "nightstand"], None).labels.tolist() == [2, 1, 0]
    write_clouds(tmp_path, "night_stand/a.xyz", "bed/a.xyz")
    assert classes(load_dataset(tmp_path, classes=["Night Stand"])) == ["night_stand"]


@pytest.mark.parametrize("pattern", ["{}", "{:02}"])
def test_numbers_as_text_are_class_indices(pattern, tmp_path):
    texts, clouds = [pattern.format(i) for i in range(12)], np.ones((12, 4, 3))
    np.savez(tmp_path / "a.npz", points=clouds, labels=texts)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(data=clouds, label=texts)
    for name in "a.npz", "a.h5":
        data = load_dataset(tmp_path / name)
        assert data.labels.tolist() == [*range(12)]
        assert data.matched(list("abcdefghijkl"), None).labels.tolist() == [*range(12)]
    # A model that was trained on them in the order of text says so by its class names.
    assert classes(data.matched(sorted(map(str, range(12))), None)) == [*map(str, range(12))]


def test_splits_and_shards_number_their_text_labels_alike(tmp_path, x):
    np.savez(tmp_path / "a.npz", x_train=x[:2], y_train=["a", "b"], x_test=x[:1], y_test=["b"])
    assert load_dataset(tmp_path / "a.npz").labels.tolist() == [1]
    for index, label in enumerate("ba"):
        with h5py.File(tmp_path / f"{index}.h5", "w") as file:
            file.update(data=x[:1], label=[label])
    assert load_dataset(tmp_path / "*.h5").labels.tolist() == [1, 0]


@pytest.mark.parametrize(
    "layout",
    [
        "{name}/a.xyz",
        "zip/{name}/a.xyz",
        "{name}/{name}_1/a.xyz",
        "{name}/{split}/a.xyz",
        "{split}/{name}/a.xyz",
    ],
)
def test_train_can_be_a_class(layout, tmp_path):
    names, splits = ["bus", "car", "train"], ["train", "test"]
    write_clouds(tmp_path, *(layout.format(name=n, split=s) for n in names for s in splits))
    for split in splits:
        data = load_dataset(tmp_path, split=split)
        assert classes(data) == names
        assert "{split}" not in layout or all(split in name.split("/") for name in data.names)


@pytest.mark.parametrize(
    "paths",
    [
        ["train/bus/a.xyz", "train/car/a.xyz", "eval/bus/a.xyz", "eval/car/a.xyz"],
        ["train/a.xyz", "test/a.xyz", "extra/a.xyz"],
    ],
)
def test_splits_beside_another_folder_are_not_taken_for_classes(paths, tmp_path):
    write_clouds(tmp_path, *paths)
    with pytest.raises(ValueError, match="is in no split"):
        load_dataset(tmp_path)


def test_a_licence_plate_is_a_shape_and_a_licence_is_not(tmp_path):
    shapes = ["plate/license_1.txt", "plate/license_2.xyz", "sign/readme_board.txt"]
    write_clouds(tmp_path, *shapes)
    (tmp_path / "plate" / "LICENSE-MIT.txt").write_text("Copyright 2024. All rights reserved.")
    (tmp_path / "README.txt").touch()
    assert list(load_dataset(tmp_path).names) == shapes


def test_class_names_in_another_encoding_name_their_file(tmp_path, x):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(data=x[:1], label=[0])
    (tmp_path / "shape_names.txt").write_text("caf\u00e9\n", encoding="cp1252")
    with pytest.raises(ValueError, match=r"shape_names\.txt: it is not UTF-8"):
        load_dataset(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_latin_1_names_load(tmp_path):
    name = os.fsdecode("caf\u00e9".encode("latin-1"))
    write_clouds(tmp_path / name, f"{name}/{name}.xyz", "tea/a.xyz")
    data = load_dataset(tmp_path / name, points=2)
    assert classes(data) == [name, "tea"]
    assert (tmp_path / name / data.names[0]).is_file()


def test_an_empty_file_of_class_names_is_named(tmp_path):
    (tmp_path / "names.txt").write_text("\n")
    with pytest.raises(ValueError, match=r"names\.txt: it holds no class names"):
        read_class_names(tmp_path / "names.txt")

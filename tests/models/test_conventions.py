"""What a model remembers of its training data."""

import json
import zipfile

import keras
import pytest

from isorobust.models import MomentNet, RotationInvariant
from isorobust.models.pretrained import load_half_precision, save_half_precision


def conventions(model):
    return tuple(model.class_names), model.up_axis, model.mirrored


@pytest.mark.parametrize("wrap", [lambda model: model, RotationInvariant], ids=["bare", "wrapped"])
def test_they_are_saved_and_a_file_from_before_mirrored_still_loads(wrap, tmp_path):
    wrap(MomentNet(2, ["cup", "hat"], "y", mirrored=True)).save(tmp_path / "new.keras")
    loaded = keras.saving.load_model(tmp_path / "new.keras")
    assert conventions(loaded) == (("cup", "hat"), "y", True)

    def without_mirrored(entries):
        return {key: value for key, value in entries.items() if key != "mirrored"}

    with (
        zipfile.ZipFile(tmp_path / "new.keras") as new,
        zipfile.ZipFile(tmp_path / "old.keras", "w") as old,
    ):
        config = json.loads(new.read("config.json"), object_hook=without_mirrored)
        for name in new.namelist():
            old.writestr(name, json.dumps(config) if name == "config.json" else new.read(name))
    loaded = keras.saving.load_model(tmp_path / "old.keras")
    assert conventions(loaded) == (("cup", "hat"), "y", None)


def test_those_set_on_a_wrapper_are_saved_too(tmp_path):
    model = RotationInvariant(keras.Sequential([keras.layers.GlobalMaxPooling1D()]))
    assert model.mirrored is None
    model.class_names, model.up_axis, model.mirrored = ("a", "b", "c"), "x", True
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert conventions(loaded) == (("a", "b", "c"), "x", True)


def test_half_precision_weights_keep_them(tmp_path):
    save_half_precision(MomentNet(2, ["cup", "hat"], "y", True), "momentnet", tmp_path / "w.npz")
    assert conventions(load_half_precision(tmp_path / "w.npz")) == (("cup", "hat"), "y", True)

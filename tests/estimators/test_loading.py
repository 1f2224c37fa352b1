import json
import os
import pickle
import subprocess
import sys
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

from isorobust.estimators import Estimator, load_model
from tests import victims


def test_keras_file(tmp_path, model, x):
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(load_model(tmp_path / "model.keras")(x), model(x))


def test_a_saved_model_with_only_a_signature(tmp_path, x, y):
    module = tf.Module()
    module.scale = tf.Variable(2.0)

    @tf.function(input_signature=[tf.TensorSpec((None, None, 3))])
    def serve(clouds):
        return {"scores": module.scale * (tf.reduce_max(clouds, 1) - tf.reduce_min(clouds, 1))}

    tf.saved_model.save(module, tmp_path, signatures=serve)
    estimator = Estimator(load_model(tmp_path))
    np.testing.assert_array_equal(estimator.predict(x), y)
    assert estimator.has_gradients


@pytest.mark.parametrize("name", ["extents", "small_pointnet", "TorchExtents"])
def test_an_imported_name_is_the_model_or_builds_it(name, x, y):
    np.testing.assert_array_equal(Estimator(load_model(f"tests.victims:{name}")).predict(x), y)


def test_what_cannot_be_loaded_safely_is_refused(tmp_path):
    (tmp_path / "model.pt").write_bytes(pickle.dumps(victims.extents))
    (tmp_path / "damaged.keras").write_bytes(b"not a zip")
    keras.Sequential([keras.Input((3,)), keras.layers.Lambda(lambda x: x)]).save(
        tmp_path / "code.keras"
    )
    for name, cause in [
        (tmp_path / "model.pt", "not a .keras file"),
        (tmp_path / "damaged.keras", "cannot load"),
        (tmp_path / "code.keras", "cannot load"),
        ("tests.victims:absent", "Cannot import"),
    ]:
        with pytest.raises(ValueError, match=cause):
            load_model(name)
    with pytest.raises(FileNotFoundError, match="No model at"):
        load_model(tmp_path / "absent.keras")


def test_a_keras_2_file_says_what_to_do(tmp_path):
    with zipfile.ZipFile(tmp_path / "archive.keras", "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": "2.15.0"}))
        config = {"module": "keras.src.engine.functional", "class_name": "Functional", "config": {}}
        archive.writestr("config.json", json.dumps(config))
    for name in "model.h5", "hdf5.keras":  # Up to Keras 2.12, that suffix also meant HDF5.
        h5py.File(tmp_path / name, "w").close()
    for name in "archive.keras", "model.h5", "hdf5.keras":
        with pytest.raises(ValueError, match=r"Keras 2.*model\.export"):
            load_model(tmp_path / name)


@pytest.mark.slow
def test_another_keras_back_end_gets_one_line(tmp_path):
    command = [sys.executable, "-m", "isorobust", "audit", "--model=pointnet", f"--out={tmp_path}"]
    run = subprocess.run(
        command, env=os.environ | {"KERAS_BACKEND": "torch"}, capture_output=True, text=True
    )
    assert run.returncode == 2
    assert "Traceback" not in run.stderr
    assert "Set KERAS_BACKEND=tensorflow" in run.stderr.splitlines()[-1]

"""Finds the model that a name on the command line stands for."""

import contextlib
import inspect
import json
import pkgutil
import re
import sys
import zipfile
from pathlib import Path
from typing import Any

import h5py
import keras
import tensorflow as tf

from isorobust.models import PRETRAINED, load_pretrained
from isorobust.storage import PathLike


def require_tensorflow_backend() -> None:
    """Raises `ValueError` unless Keras computes with TensorFlow, as the attacks do."""
    if (backend := keras.backend.backend()) != "tensorflow":
        raise ValueError(
            f"Attacks run on TensorFlow, but Keras is set to {backend}. Set "
            "KERAS_BACKEND=tensorflow: .keras files and PyTorch modules work with that too."
        )


def load_model(source: PathLike) -> Any:
    """A victim, from a pretrained model's name, a `.keras` file, a SavedModel or `module:name`.

    `module:name` is imported, also from the working directory. It is the model itself, or a
    function or class that builds the model when called with no arguments.

    Args:
        source: The name, the path, or `module:name`.

    Returns:
        What an attack or `audit` takes as its model.

    Raises:
        FileNotFoundError: If `source` is none of these.
        ValueError: If it cannot be loaded safely, or Keras' back end is not TensorFlow.

    >>> load_model("pointnet").class_names is not None
    True
    """
    require_tensorflow_backend()
    path = Path(source)
    if (path / "saved_model.pb").is_file():
        return _saved_model(path)
    if path.is_file():
        return _keras_file(path)
    if str(source) in PRETRAINED:
        return load_pretrained(str(source))
    if re.fullmatch(r"[\w.]+:[\w.]+", str(source)):
        return _imported(str(source))
    raise FileNotFoundError(
        f"No model at {source}. Give a .keras file, a SavedModel folder, module:name, or one of: "
        f"{', '.join(PRETRAINED)}."
    )


def _keras_file(path: Path) -> keras.Model:
    advice = "Build the model in a Python file, and give it as module:name."
    export = (
        "Open it with the Keras that saved it (tf_keras for Keras 2), call "
        "model.export('folder'), and give that folder."
    )
    if h5py.is_hdf5(path):
        raise ValueError(f"{path} is in Keras 2's HDF5 format, which can hold code. {export}")
    if path.suffix != ".keras":
        # PyTorch's files are pickles.
        raise ValueError(f"{path} is not a .keras file, the only kind that loads safely. {advice}")
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # A damaged archive and an unknown layer fail in many ways.
        if _keras_version(path).startswith("2."):
            raise ValueError(
                f"{path} is from Keras 2, and Keras 3 cannot load it. {export}"
            ) from error
        cause = re.findall(r"Could not locate \w+ '[^']*'", str(error)) or [str(error)[:300]]
        raise ValueError(f"Keras cannot load {path}: {cause[-1]}. {advice}") from error


def _keras_version(path: Path) -> str:
    """Empty for a damaged archive."""
    with (
        contextlib.suppress(zipfile.BadZipFile, KeyError, ValueError),
        zipfile.ZipFile(path) as archive,
    ):
        return str(json.loads(archive.read("metadata.json"))["keras_version"])
    return ""


def _saved_model(path: Path) -> Any:
    loaded = tf.saved_model.load(str(path))
    if hasattr(loaded, "serve"):  # The name that Keras' `export` gives.
        function = loaded.serve
    elif "serving_default" in loaded.signatures:
        function = loaded.signatures["serving_default"]
        # Under the name that a `tf.function` has for it, where the cloud's size is looked up.
        function.input_signature = tf.nest.flatten(function.structured_input_signature)
    elif callable(loaded):
        return loaded
    else:
        raise ValueError(f"{path} has no 'serve' function and no 'serving_default' signature.")
    function.owner = loaded  # A function holds only weak references to its variables.
    return function


def _imported(name: str) -> Any:
    if "" not in sys.path:
        sys.path.insert(0, "")
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"Cannot import {name}: {error}") from error
    if inspect.isfunction(found) or inspect.isclass(found):
        try:
            inspect.signature(found).bind()
        except TypeError:
            return found  # It wants an argument: the clouds.
        return found()
    return found

"""Finds the model that a name on the command line stands for."""

import inspect
import pkgutil
import re
import sys
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from isorobust.models import PRETRAINED, load_pretrained
from isorobust.storage import PathLike


def load_model(source: PathLike) -> Any:
    """A victim, from a pretrained model's name, a `.keras` file, a SavedModel or `module:name`.

    `module:name` is imported, also from the working directory. It is the model itself, or a
    function or class that builds the model when called with no arguments.
    """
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
    if path.suffix != ".keras":
        # PyTorch's files are pickles, and Keras' old HDF5 files can hold code.
        raise ValueError(f"{path} is not a .keras file, the only kind that loads safely. {advice}")
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # A damaged archive and an unknown layer fail in many ways.
        cause = re.findall(r"Could not locate \w+ '[^']*'", str(error)) or [str(error)[:300]]
        raise ValueError(f"Keras cannot load {path}: {cause[-1]}. {advice}") from error


def _saved_model(path: Path) -> Any:
    loaded = tf.saved_model.load(str(path))
    if hasattr(loaded, "serve"):  # The name that Keras' `export` gives.
        function = loaded.serve
    elif "serving_default" in loaded.signatures:
        function = loaded.signatures["serving_default"]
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

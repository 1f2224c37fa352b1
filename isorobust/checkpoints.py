"""All that training resumes from, in one file that the chief worker writes after each epoch."""

import contextlib
import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from isorobust import storage
from isorobust.distribution import Team

KIND, FILE = "training", "last.npz"
# Version 2 of the file adds the digests.
SETTINGS_VERSION, VERSION = 1, 2
# Entries of Keras' configs that differ between two processes that build the same thing.
INCIDENTAL = frozenset(
    "name input_layers output_layers shared_object_id build_config compile_config".split()
)


class Checkpoint:
    """Claims a folder that no run with other `settings` may use.

    Args:
        digests: By name, digests of what else must be the same for the saved state to be this
            run's. One that only one of the two runs knows is not compared.
        model: Compiled, with its optimizer built.
        layers: Others whose variables count, such as the random states of augmentation.
        owners: By name, objects whose attributes are arrays that count too.
    """

    def __init__(
        self,
        folder: storage.PathLike,
        settings: Mapping[str, Any],
        digests: Mapping[str, str],
        model: keras.Model,
        layers: Sequence[keras.Layer] = (),
        owners: Mapping[str, Any] = {},
    ) -> None:
        self._path, self._team = Path(folder, FILE), Team.of(model)
        self._digests = dict(digests)
        # Unlike `weights`, these include the random generators' states.
        found = [
            *model.trainable_variables,
            *model.non_trainable_variables,
            *model.optimizer.variables,
        ]
        found += [variable for layer in layers for variable in layer.variables]
        self._variables = {f"variable_{index}": variable for index, variable in enumerate(found)}
        self._places = {
            f"{key}_{n}": (owner, n) for key, owner in owners.items() for n in vars(owner)
        }
        self._team.from_chief(
            lambda: storage.claim_folder(folder, KIND, SETTINGS_VERSION, settings, [FILE])
        )

    def save(self, epochs: int) -> None:
        arrays = {name: variable.numpy() for name, variable in self._variables.items()}
        arrays |= {name: getattr(*place) for name, place in self._places.items()}
        arrays |= {"epochs": epochs, "digests": json.dumps(self._digests)}
        if self._team.is_chief:
            storage.save_arrays(self._path, KIND, VERSION, arrays)

    def restore(self) -> int:
        """Returns the number of finished epochs."""
        path = self._path
        arrays = self._team.from_chief(
            lambda: storage.load_arrays(path, KIND, VERSION) if path.exists() else {}
        )
        if not arrays:
            return 0
        digests = json.loads(str(arrays.get("digests", "{}")))
        # Checked first, so that a refusal leaves the model as it was.
        if fault := self._fault(arrays, digests):
            raise ValueError(f"{path} {fault}. Choose another folder, or delete this one.")
        self._digests |= digests
        for name, variable in self._variables.items():
            variable.assign(arrays[name])
        for name, (owner, attribute) in self._places.items():
            setattr(owner, attribute, arrays.get(name, getattr(owner, attribute)))
        return int(arrays["epochs"])

    def _fault(self, arrays: Mapping[str, np.ndarray], digests: Mapping[str, str]) -> str | None:
        stored = {name: value for name, value in arrays.items() if name.startswith("variable")}
        shapes = {name: tuple(variable.shape) for name, variable in self._variables.items()}
        if shapes != {name: value.shape for name, value in stored.items()}:
            return "is of another model or optimizer"
        if changed := [
            name for name, own in self._digests.items() if digests.get(name, own) != own
        ]:
            return f"is of a run that differs in its {', '.join(changed)}"
        if any(np.isnan(value).any() for value in stored.values()):
            return "is of a run that diverged"
        return None


def config_digest(value: Any, without: Sequence[str] = ()) -> str:
    """A digest of how Keras objects, also within lists, are set up and wired, but not of weights.

    Args:
        value: Such as a model, a loss or an optimizer. Of a function, only the name counts.
        without: Keys of their configs that do not count.
    """
    layer_numbers: dict[str, int] = {}

    def essentials(config: dict[str, Any]) -> Any:
        if config.get("class_name") == "__lambda__":  # Its bytecode holds line numbers.
            return "lambda"
        if "keras_history" in config:  # This tensor names the layer that it comes from.
            return layer_numbers.setdefault(config["keras_history"][0], len(layer_numbers))
        return {key: config[key] for key in sorted(config.keys() - INCIDENTAL - set(without))}

    plain = json.loads(json.dumps(value, default=_config, skipkeys=True), object_hook=essentials)
    return hashlib.sha256(json.dumps(plain).encode()).hexdigest()[:16]


def _config(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    config = [getattr(value, "__qualname__", type(value).__qualname__)]
    # Keras trains layers that have no config, or one that it cannot write down.
    with contextlib.suppress(AttributeError, NotImplementedError, TypeError):
        config.append(value.get_config())
    return [*config, *value.layers] if isinstance(value, keras.Model) else config


def discard_checkpoints(folder: Path) -> None:
    """Deletes what a `Checkpoint` wrote there, and the folder if that was all."""
    for name in FILE, storage.SETTINGS:
        (folder / name).unlink()
    with contextlib.suppress(OSError):
        folder.rmdir()

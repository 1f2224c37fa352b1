"""All that training resumes from, in one file that the chief worker writes after each epoch."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from isorobust import storage
from isorobust.distribution import Team

KIND, VERSION, FILE = "training", 1, "last.npz"


class Checkpoint:
    """Claims a folder that no run with other `settings` may use.

    Args:
        model: Compiled, with its optimizer built.
        layers: Others whose variables count, such as the random states of augmentation.
        owners: By name, objects whose attributes are arrays that count too.
    """

    def __init__(
        self,
        folder: storage.PathLike,
        settings: Mapping[str, Any],
        model: keras.Model,
        layers: Sequence[keras.Layer] = (),
        owners: Mapping[str, Any] = {},
    ) -> None:
        self._path, self._team = Path(folder, FILE), Team.of(model)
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
        self._team.from_chief(lambda: storage.claim_folder(folder, KIND, VERSION, settings, [FILE]))

    def save(self, epochs: int) -> None:
        arrays = {name: variable.numpy() for name, variable in self._variables.items()}
        arrays |= {name: getattr(*place) for name, place in self._places.items()}
        if self._team.is_chief:
            storage.save_arrays(self._path, KIND, VERSION, arrays | {"epochs": epochs})

    def restore(self) -> int:
        """Returns the number of finished epochs."""
        path = self._path
        arrays = self._team.from_chief(
            lambda: storage.load_arrays(path, KIND, VERSION) if path.exists() else {}
        )
        if not arrays:
            return 0
        # Checked first, so that a refusal leaves the model as it was.
        stored = {
            name: value.shape for name, value in arrays.items() if name.startswith("variable")
        }
        if stored != {name: tuple(variable.shape) for name, variable in self._variables.items()}:
            raise ValueError(f"{path} is of another model or optimizer. Choose another folder.")
        for name, variable in self._variables.items():
            variable.assign(arrays[name])
        for name, (owner, attribute) in self._places.items():
            setattr(owner, attribute, arrays[name])
        return int(arrays["epochs"])


def discard_checkpoints(folder: Path) -> None:
    """Deletes what a `Checkpoint` wrote there, and the folder if that was all."""
    for name in FILE, storage.SETTINGS:
        (folder / name).unlink()
    with contextlib.suppress(OSError):
        folder.rmdir()

"""All that adversarial training resumes from, in one file."""

from pathlib import Path
from typing import Any

from isorobust import storage
from isorobust.attacks import TSI

KIND = "adversarial training"
VERSION = 1
FILE = "last.npz"


def claim(folder: Path, trainer: Any, data: dict[str, Any]) -> Path:
    """The file's path, in a folder that no run with other settings may use."""
    settings = data | {
        "model": [type(trainer.model).__name__, trainer.model.count_params()],
        "attacks": [
            [type(attack).__name__, repr(attack.get_params() | {"verbose": None})]
            for attack in trainer.attacks
        ],
        **{name: getattr(trainer, name) for name in ("ratio", "cheap", "seed")},
    }
    return storage.claim_folder(folder, KIND, VERSION, settings, [FILE]) / FILE


def save(path: Path, trainer: Any, epochs: int) -> None:
    arrays = {name: variable.numpy() for name, variable in _variables(trainer).items()}
    arrays |= {name: getattr(*place) for name, place in _arrays(trainer).items()}
    storage.save_arrays(path, KIND, VERSION, arrays | {"epochs": epochs})


def restore(path: Path, trainer: Any) -> int:
    """Returns the number of finished epochs."""
    arrays = storage.load_arrays(path, KIND, VERSION)
    variables = _variables(trainer)
    # Checked first, so that a refusal leaves the model as it was.
    stored = {name: value.shape for name, value in arrays.items() if name.startswith("variable")}
    if stored != {name: tuple(variable.shape) for name, variable in variables.items()}:
        raise ValueError(f"{path} is of another model or optimizer. Choose another folder.")
    for name, variable in variables.items():
        variable.assign(arrays[name])
    for name, (owner, attribute) in _arrays(trainer).items():
        setattr(owner, attribute, arrays[name])
    return int(arrays["epochs"])


def _variables(trainer: Any) -> dict[str, Any]:
    model, layers = trainer.model, trainer.augmentation
    # Unlike `weights`, these include the random generators' states.
    found = [*model.trainable_variables, *model.non_trainable_variables, *model.optimizer.variables]
    found += [variable for layer in layers for variable in layer.variables]
    return {f"variable_{index}": variable for index, variable in enumerate(found)}


def _arrays(trainer: Any) -> dict[str, tuple[Any, str]]:
    """Where the pool's and the posteriors' arrays live."""
    owners = {"pool": trainer.pool}
    for index, attack in enumerate(trainer.attacks):
        if isinstance(attack, TSI):
            owners[f"posterior_{index}"] = attack.posterior
    return {f"{key}_{name}": (owner, name) for key, owner in owners.items() for name in vars(owner)}

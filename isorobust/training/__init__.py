"""Trains a cloud classifier. Unless it is adversarial, that also works on the JAX back end."""

from isorobust.checkpoints import discard_checkpoints
from isorobust.divergence import DivergenceError
from isorobust.training.loop import train
from isorobust.training.recipes import PAPER_AUGMENTATION, RECIPES, Recipe

__all__ = [
    "PAPER_AUGMENTATION",
    "RECIPES",
    "DivergenceError",
    "Recipe",
    "discard_checkpoints",
    "train",
]

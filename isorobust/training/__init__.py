"""Trains a cloud classifier. Unless it is adversarial, that also works on the JAX back end."""

from isorobust.training.loop import discard_checkpoints, train
from isorobust.training.recipes import PAPER_AUGMENTATION, RECIPES, Recipe

__all__ = ["PAPER_AUGMENTATION", "RECIPES", "Recipe", "discard_checkpoints", "train"]

"""One of two workers: trains for EPOCHS, and audits. With DIE, the second stops in the audit."""

import os
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from isorobust import attacks, cli, distribution, evaluation, training
from isorobust.defenses import AdversarialTrainer
from isorobust.estimators import graphs
from tests import victims

strategy = tf.distribute.MultiWorkerMirroredStrategy()
team, (epochs, *die) = distribution.Team(strategy), sys.argv[1:]
distribution.strategy_from_environment = lambda: strategy  # A process can have only one.
graphs.MAX_COMPILED_SIZES = 0

with strategy.scope():
    model = victims.small_pointnet()
attack = attacks.TSI(model, max_samples=2)
history = AdversarialTrainer(model, attack, ratio=1).fit(
    victims.boxes(9), np.arange(9) % 3, 5, int(epochs), checkpoints="trainer", verbose=False
)
found = {"epochs": history.epoch, "attempts": attack.posterior.attempts}
np.savez(f"trained{team.index}.npz", *keras.tree.flatten(model.get_weights()), **found)

in_own_order = np.roll(victims.boxes(6), team.index, axis=0)
with pytest.raises(ValueError, match=r"workers differ in their .*data"):
    evaluation.audit(model, in_own_order, out="refused", verbose=False)

run = attacks.TSI.run


def logged(self, x, *others, **options):
    log = Path(f"attacked{team.index}.txt")
    if die and team.index == 1 and log.exists():
        os._exit(9)
    result = run(self, x, *others, **options)
    with log.open("a") as file:
        file.writelines(f"{cloud[0, 0]}\n" for cloud in x)
    return result


attacks.TSI.run = logged
command = "audit --model tests.victims:small_pointnet --data data.npz --attacks TSI --distribute"
options = f"--max_angle 0.7 --out audit{team.index} --batch_size 1 --noverbose"
status = cli.main(f"{command} {options}".split())

recipe = training.Recipe(epochs=1, batch_size=4, validation_split=0.2)
options = {"checkpoints": f"plain{team.index}", "verbose": False}
(scores,) = training.train(model, victims.boxes(15), np.arange(15) % 3, recipe, **options)
assert scores["val_accuracy"] > 0.5
sys.exit(status)

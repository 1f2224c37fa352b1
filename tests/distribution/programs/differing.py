"""One of two workers that do not hold the same data, and must each refuse to train."""

import numpy as np
import pytest
import tensorflow as tf

from isorobust import attacks, distribution, training
from isorobust.defenses import AdversarialTrainer
from tests import victims

strategy = tf.distribute.MultiWorkerMirroredStrategy()
index = distribution.Team(strategy).index
with strategy.scope():
    model = victims.small_pointnet()
x, y, before = victims.boxes(8), np.arange(8) % 3, model.get_weights()
own = np.roll(np.arange(8), index)
trainer = AdversarialTrainer(model, attacks.TSI(model, max_samples=1))
dataset = tf.data.Dataset.from_tensor_slices

for cause, call in [
    ("data", lambda: training.train(model, x[own], y[own])),
    ("seed", lambda: training.train(model, x, y, training.Recipe(seed=index))),
    ("data", lambda: trainer.fit(x[own], y[own])),
    ("batches", lambda: trainer.fit(dataset((x[own], y[own])))),
    ("batches", lambda: trainer.train_on_batch(x + index, y)),
]:
    with pytest.raises(ValueError, match=f"workers differ in their {cause}"):
        call()
np.testing.assert_equal(model.get_weights(), before)

# Of unknown length, so that only the end of the shorter one shows the difference.
longer_on_one = dataset((x, y)).batch(4).take(1 + index).filter(lambda *_: True)
with pytest.raises(ValueError, match="workers differ in their batches"):
    trainer.fit(longer_on_one, verbose=False)

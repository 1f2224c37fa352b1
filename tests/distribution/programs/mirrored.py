"""Runs on two logical devices, which must be set up before TensorFlow starts."""

import keras
import numpy as np
import tensorflow as tf

from isorobust import attacks, devices
from isorobust.defenses import AdversarialTrainer
from isorobust.distribution import Spread, Team
from isorobust.estimators import Estimator, graphs
from isorobust.evaluation import audit
from tests import victims
from tests.attacks.settings import SETTINGS, maker

tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})  # It is slow.
(processor,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(processor, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
with strategy.scope():
    model = victims.small_pointnet()
x = victims.boxes(3)
mirrored, plain = Estimator(model), Estimator(victims.small_pointnet())


def numbered(rows):
    return rows + 10 * tf.distribute.get_replica_context().replica_id_in_sync_group


assert Spread(Team(strategy), numbered)(np.int32([0, 1, 2])).tolist() == [0, 1, 12]

for cls in SETTINGS:
    graphs.MAX_COMPILED_SIZES = 0
    expected = maker(cls)(plain, max_angle=0.6).run(x)
    graphs.MAX_COMPILED_SIZES = 4
    found = maker(cls)(mirrored, max_angle=0.6).run(x)
    np.testing.assert_allclose(found.x_adv, expected.x_adv, atol=1e-4, err_msg=cls.__name__)
    np.testing.assert_array_equal(found.queries, expected.queries)
assert mirrored.passes._graphs["margin", False].compiled
assert mirrored.passes._graphs["margin", False]._spread._traces

with devices.as_on_accelerator():
    attack = maker(attacks.CarliniWagner)(mirrored)
    assert attack.run(x).success.all()
    assert attack.plan(x, None).runners[0]._fused._devices == 2

with strategy.scope():
    report = audit(mirrored, x, attacks=["TSI"], verbose=False)
assert report.summary["curve"][-1]["rate"] == 0

# Without batch norm, two equal shares of a batch give the gradient of the whole.
x, y, weights = victims.boxes(8), np.arange(8) % 3, []
for team in Team(), Team(strategy):
    with team.scope():
        model = victims.small_pointnet()
        model.layers[1].trainable = False
        model.compile(keras.optimizers.SGD(0.5), keras.losses.SparseCategoricalCrossentropy(True))
    trainer = AdversarialTrainer(model, attacks.PGD(model, eps=0.1, max_iter=2), ratio=1)
    history = trainer.fit(x, y, 8, 2, validation_data=(x, y), verbose=False).history
    weights.append(np.concatenate([*map(np.ravel, model.get_weights()), *history.values()]))
np.testing.assert_allclose(*weights, atol=1e-5)

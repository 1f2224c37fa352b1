"""The whole contract again with the victim's passes compiled, as they are for users."""

import numpy as np
import pytest
import tensorflow as tf

from isorobust import devices
from isorobust.attacks import UniversalSpectralAttack
from isorobust.estimators import Estimator
from tests.attacks.test_contract import *  # noqa: F403

pytestmark = [pytest.mark.slow, pytest.mark.compiled]


@pytest.fixture(scope="module")
def estimator(model):
    """Not the session's, whose graphs other tests have traced with the optimiser off."""
    return Estimator(model)


def test_the_accelerator_loop_compiles_once_and_agrees(make, estimator, model, x):
    traces = []

    def victim(clouds):
        traces.append(tf.inside_function())
        return model(clouds)

    expected = make(estimator, max_angle=0.3, batch_size=16).run(x)
    with devices.as_on_accelerator():
        attack = make(victim, max_angle=0.3, batch_size=16)
        found = attack.run(x)
        traces.clear()
        getattr(attack, "reset", lambda: None)()
        attack.run(x)
        if not isinstance(attack, UniversalSpectralAttack):  # Its loop stays on the host.
            assert {bool(runner._fused) for runner in attack.plan(x, None).runners} == {True}
    assert not any(traces)
    np.testing.assert_array_equal(found.success, expected.success)
    assert np.abs(expected.x_adv[:, -48:] - x).max() > 0.01
    np.testing.assert_allclose(found.x_adv, expected.x_adv, atol=1e-4)

"""What every attack promises, tested on each of them. `test_compiled.py` repeats it under XLA."""

import random

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

from isorobust.attacks import PGD, TSI, Attack, PointAdd, PointDrop, UniversalSpectralAttack
from isorobust.estimators import Estimator
from tests import victims
from tests.attacks.settings import SETTINGS, maker


@pytest.fixture(params=SETTINGS, ids=lambda cls: cls.__name__, scope="module")
def make(request):
    return maker(request.param)


@pytest.fixture(scope="module")
def shared_attack(make, estimator):
    return make(estimator)


@pytest.fixture
def attack(shared_attack):
    """One attack for many tests, which saves tracing it again."""
    getattr(shared_attack, "reset", lambda: None)()
    return shared_attack


def size_probes(attack):
    """Passes by which an attack first tries whether the model takes a cloud of another size."""
    return int(isinstance(attack, PointAdd | PointDrop))


def test_the_suite_covers_every_public_attack():
    from isorobust import attacks

    public = [getattr(attacks, name) for name in attacks.__all__]
    assert {cls for cls in public if issubclass(cls, Attack)} - {Attack} == set(SETTINGS)


def test_fools_the_model(attack, model, x, y):
    x += np.float32([0.05, -0.03, 0.02])
    y, before = victims.classify(model, x), x.copy()
    result = attack.run(x, y)
    assert result.success.all()
    assert result.success_rate == 1
    np.testing.assert_array_equal(victims.classify(model, result.x_adv), result.prediction)
    assert (result.prediction != y).all()
    np.testing.assert_array_equal(x, before)


def test_success_lies_past_the_boundary_by_the_stated_margin(make, estimator, x, y):
    result = make(estimator, max_angle=0.5).run(x, y)
    logits = victims.extents(result.x_adv)
    assert result.success.any()
    assert (logits.max(axis=1) - logits[np.arange(len(x)), y])[result.success].min() > 0.99e-3


def test_targeted(make, estimator, model, x, y):
    target = (y + 1) % 3
    target[0] = y[0]
    attack = make(estimator, targeted=True)
    result = attack.run(x, target)
    np.testing.assert_array_equal(victims.classify(model, result.x_adv), target)
    assert result.success.tolist() == result.attacked.tolist() == [False] + [True] * 9
    with pytest.raises(ValueError, match="needs y"):
        attack.generate(x)


def test_misclassified_clouds_come_back_unchanged(attack, x, y):
    y[::2] = (y[::2] + 1) % 3
    result = attack.run(list(x), y)
    np.testing.assert_array_equal(result.x_adv[::2], x[::2])
    assert result.attacked.tolist() == result.success.tolist() == [False, True] * 5
    assert result.success_rate == 1
    assert (result.queries[::2] == 1).all()


@pytest.mark.parametrize(
    "form", [lambda y: None, lambda y: np.eye(3)[y], lambda y: y[:, None], list, tf.constant]
)
@pytest.mark.slow
def test_every_form_of_labels_gives_one_result(attack, x, y, form):
    expected = attack.generate(x, y)
    getattr(attack, "reset", lambda: None)()
    np.testing.assert_array_equal(attack.generate(x, form(y)), expected)


def test_the_output_has_the_form_of_the_input(attack, model, x):
    assert attack.generate(x).dtype == np.float32
    assert attack.generate(x.astype(float)).dtype == np.float64
    assert isinstance(attack.generate(tf.constant(x)), tf.Tensor)
    assert isinstance(attack.generate(torch.tensor(x)), torch.Tensor)
    added = 10 * isinstance(attack, PointAdd)
    assert attack.generate(x[:0]).shape == (0, 48 + added, 3)
    assert attack.run(x[:0], []).success.shape == (0,)
    ragged = [x[0], x[1, :40], x[2]]
    result = attack.run(ragged)
    assert [len(cloud) - added for cloud in result.x_adv] == [48, 40, 48]
    assert (victims.classify(model, result.x_adv) != victims.classify(model, ragged)).all()


def test_millimetres_work_like_the_unit_sphere(attack, estimator, x):
    if isinstance(attack, PGD):
        # Only its default budget follows the unit, so it gets boxes whose sides nearly tie.
        attack, sides = PGD(estimator), victims.extents(x)[:, None]
        x = x / sides * (1 + 0.05 * sides)
    assert attack.run((1000 * x).astype(int)).success.all()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda x, y: (x.mT, y), "channels first"),
        (lambda x, y: (x[0], y), "single cloud"),
        (lambda x, y: (x[..., :2], y), r"must be \(N, 3\)"),
        (lambda x, y: (x[:, :0], y), "at least one point"),
        (lambda x, y: (np.where(x == x[3, 0, 0], np.nan, x), y), "Cloud 3 holds NaN"),
        (lambda x, y: (x.astype(str), y), "not real numbers"),
        (lambda x, y: ([x[0], np.ones((9, 6))], None), "6 columns"),
        (lambda x, y: (np.broadcast_to(x[0, 0], (1, 10**6 + 1, 3)), None), "limit is 1,000,000"),
        (lambda x, y: (x, y + 1), "Label 3 of cloud 2 is out of range"),
        (lambda x, y: (x, y - 1), "Label -1 of cloud 0 is out of range"),
        (lambda x, y: (x, y + 0.5), "whole numbers"),
        (lambda x, y: (x, y[:3]), "10 clouds"),
        (lambda x, y: (x, np.eye(4)[y]), "4 columns"),
        (lambda x, y: (x, np.zeros((10, 3))), "marks no class"),
        (lambda x, y: (x, y.astype(str)), "no text"),
    ],
)
def test_bad_input_is_named(attack, x, y, spoil, cause):
    with pytest.raises(ValueError, match=cause):
        attack.generate(*spoil(x, y))


def test_one_seed_gives_one_result_and_global_state_is_untouched(make, attack, estimator, x):
    def global_state():
        legacy = np.random.get_state()  # noqa: NPY002
        tf_state = tf.random.get_global_generator().state.numpy().tolist()
        return legacy[1].tolist(), legacy[2], random.getstate(), tf_state

    before = global_state()
    np.testing.assert_array_equal(attack.generate(x), make(estimator).generate(x))
    assert global_state() == before


@pytest.mark.slow
def test_columns_after_xyz_never_change(make, x):
    x = np.concatenate([x, x[..., :1]], axis=-1)[:3]
    attack = make(victims.small_pointnet(columns=4))
    x_adv = attack.generate(x)
    if isinstance(attack, PointAdd | PointDrop):
        assert np.isin(x_adv[..., 3], x[..., 3]).all()
    else:
        np.testing.assert_array_equal(x_adv[..., 3], x[..., 3])


@pytest.mark.slow
def test_order_and_batch_size_matter_only_to_thompson_sampling(make, estimator, x):
    attack = make(estimator, max_angle=0.4)
    first = attack.run(x)
    second = attack.set_params(batch_size=3).run(x[::-1])
    if isinstance(attack, TSI):
        # Whatever the order, each draw that a cloud got has taught the posterior exactly once.
        searched = np.r_[first.queries, second.queries] - 2  # Less the clean pass and the check.
        assert attack.posterior.attempts == np.minimum(searched, attack.max_samples).sum()
        assert not np.allclose(first.angles, second.angles[::-1])
    else:
        np.testing.assert_allclose(first.x_adv, second.x_adv[::-1], atol=1e-5)
        np.testing.assert_array_equal(first.queries, second.queries[::-1])


@pytest.mark.slow
def test_follows_new_weights_and_changes_none(make, x):
    model = victims.small_pointnet()
    attack = make(model)
    assert attack.estimator is model
    weights, y = model.get_weights(), victims.classify(model, x)
    attack.generate(x)
    for before, after in zip(weights, model.get_weights(), strict=True):
        np.testing.assert_array_equal(before, after)
    # Now it names the shortest axis.
    model.layers[-1].kernel.assign(-model.layers[-1].kernel)
    result = attack.run(x)
    assert (result.label != y).all()
    assert result.success.all()
    assert (victims.classify(model, result.x_adv) != result.label).all()


@pytest.mark.slow
def test_follows_a_function_whose_closure_changes(make, model, x):
    sign = np.ones((), "float32")
    attack = make(lambda clouds: float(sign) * model(clouds))
    y = attack.run(x).label
    sign[...] = -1
    result = attack.run(x)
    assert (result.label != y).all()
    assert result.success.all()


@pytest.mark.slow
def test_a_saturated_softmax_is_attacked_like_its_logits(make, x):
    logits, softmax = (victims.small_pointnet(1e4, end) for end in (None, "softmax"))
    assert np.count_nonzero(softmax(x)) == len(x)
    expected, found = (make(model, max_angle=0.3).run(x) for model in (logits, softmax))
    np.testing.assert_allclose(found.x_adv, expected.x_adv, atol=1e-5)
    np.testing.assert_array_equal(found.success, expected.success)


@pytest.mark.slow
def test_queries_count_the_passes_really_spent(make, x, y):
    seen = []
    module = victims.TorchExtents()
    victim = Estimator(module)
    attack = make(victim, max_angle=0.4)
    attack.generate(x[:1])  # Detection happens once, and belongs to no cloud.
    module.register_forward_hook(lambda _, inputs, output: seen.append(len(output)))
    assert attack.run(x, y).queries.sum() == sum(seen) - size_probes(attack)


@pytest.mark.slow
def test_a_refuted_success_goes_back_into_the_search(make, model, x, y):
    victim = Estimator(model)
    honest, calls = victim.predict, []

    def refutes_once(clouds, *more):
        calls.append(len(clouds))
        return y[: len(clouds)] if len(calls) == 2 + size_probes(attack) else honest(clouds, *more)

    attack = make(victim)
    if isinstance(attack, UniversalSpectralAttack):
        pytest.skip("its shapes are coupled, so a refuted one is flagged as a failure")
    undisturbed = attack.run(x[:1], y[:1])
    getattr(attack, "reset", lambda: None)()
    victim.predict = refutes_once
    result = attack.run(x[:1], y[:1])
    assert result.success.all()
    assert result.queries >= undisturbed.queries + 2


def test_says_when_it_needs_gradients(make, x):
    attack = make(victims.extents)
    if attack.needs_gradient:
        with pytest.raises(ValueError, match="needs gradients"):
            attack.generate(x)
    else:
        assert attack.run(x).success.all()


@pytest.mark.slow
def test_a_second_call_does_not_trace_again(make, model, x):
    traces = []

    def victim(clouds):
        traces.append(tf.inside_function())
        return model(clouds)

    attack = make(victim, max_angle=0.3)
    attack.generate(x)
    traces.clear()
    attack.generate(victims.boxes(5, points=42, seed=1))
    assert not any(traces)


@pytest.mark.slow
def test_a_full_device_is_told_to_lower_batch_size(make, model, x):
    def full(*_):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM")

    victim = Estimator(model)
    attack = make(victim, batch_size=7)
    victim.prepare(x)
    victim.feedback = full
    with pytest.raises(MemoryError, match="batch_size=7"):
        attack.generate(x)


def test_settings_follow_art(make):
    attack = make(keras.Sequential())
    assert {"targeted", "batch_size", "verbose"} <= set(type(attack).attack_params)
    assert "batch_size=7" in repr(attack.set_params(batch_size=7))
    for wrong, cause in [
        ({"epsilon": 1}, "Unknown"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"batch_size": 2.5}, "whole number"),
        ({"targeted": "no"}, "True or False"),
    ]:
        with pytest.raises(ValueError, match=cause):
            attack.set_params(seed=5, **wrong)
    assert attack.seed == 0

"""Nothing of the user's changes, and one seed gives one result."""

import random

import keras
import numpy as np
import pytest
import torch
from art.estimators.classification import PyTorchClassifier
from keras import layers

from isorobust.defenses import SRS
from isorobust.estimators import Estimator
from tests import victims
from tests.estimators.spread import InTorch, X, pgd, rotation


class TrainsByDefault(layers.Layer):
    def build(self, shape):
        self.norm = layers.BatchNormalization()
        self.norm.build(shape)

    def call(self, features, training=True):
        return self.norm(features, training=training)


def keras_model(norm):
    keras.utils.set_random_seed(0)
    clouds = keras.Input((48, 3))
    features = layers.GlobalMaxPooling1D()(norm(layers.Dense(8)(clouds)))
    return keras.Model(clouds, layers.Dense(3)(features))


@pytest.mark.filterwarnings("ignore:The model's scores for a cloud depend")
@pytest.mark.parametrize(
    ("norm", "wrap"),
    [
        (lambda x: TrainsByDefault()(x), lambda model: model),
        (lambda x: TrainsByDefault()(x), lambda model: lambda x: model(x)),
        (lambda x: layers.BatchNormalization()(x, training=True), lambda model: model),
    ],
    ids=["a default", "a default behind a function", "written in"],
)
def test_keras_statistics_stay(norm, wrap):
    model = keras_model(norm)
    before = model.get_weights()
    assert pgd(wrap(model)).run(X).success.any()
    np.testing.assert_equal(model.get_weights(), before)


class Holder:
    def __init__(self, module):
        self.module = module

    def score(self, clouds):
        return self.module(torch.from_numpy(clouds).mT).detach().numpy()


def trains_itself(module):
    return lambda x: module.train()(x.mT)


WRAPPERS = {
    "function": lambda module: lambda x: module(x.mT),
    "NumPy method": lambda module: Holder(module).score,
    "ART": lambda module: PyTorchClassifier(module, torch.nn.CrossEntropyLoss(), (3, 48), 3),
    "sets training mode itself": trains_itself,
    "traced in training mode": lambda module: module,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WRAPPERS)
def test_a_module_in_training_mode_is_left_as_it_came(name):
    module = victims.TorchExtents()
    if name.startswith("traced"):
        module = torch.jit.trace(module, torch.tensor(X).mT, check_trace=False)
    before = {key: value.clone() for key, value in module.state_dict().items()}
    result = rotation(WRAPPERS[name](module)).run(X)
    assert all(torch.equal(value, before[key]) for key, value in module.state_dict().items())
    assert all(part.training for part in module.modules())
    assert all(weight.grad is None for weight in module.parameters())
    if "training mode" not in name:
        np.testing.assert_array_equal(result.prediction, victims.extents(result.x_adv).argmax(1))
        assert result.success.all()


NOISE = {
    "torch": torch.randn,
    "numpy": lambda shape: torch.tensor(np.random.normal(size=shape)),  # noqa: NPY002
    "python": lambda shape: torch.tensor([random.gauss() for _ in range(shape[1])]),
}


def random_states():
    return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()  # noqa: NPY002


@pytest.mark.parametrize("name", NOISE)
def test_a_model_that_samples_follows_the_seed(name):
    model = InTorch(lambda z: z + 0.5 * NOISE[name](z.shape))
    shared, results = Estimator(model), []
    for victim in model, shared, shared:
        NOISE[name]((1, 3))
        before = random_states()
        results.append(pgd(victim, seed=3).run(X).x_adv)
        np.testing.assert_equal(random_states(), before)
    np.testing.assert_array_equal(results[1:], [results[0]] * 2)


@pytest.mark.slow
def test_a_keras_layer_that_samples_follows_the_seed(model):
    sampler = SRS(30)
    before = sampler.generator.state.numpy()
    estimators = [Estimator(model, preprocess=sampler) for _ in range(2)]
    first, second = (pgd(estimator).run(X).x_adv for estimator in estimators)
    assert estimators[0].behaviour.random
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(sampler.generator.state.numpy(), before)


def test_draws_are_fresh_in_each_pass_and_for_each_seed():
    estimator, scores = Estimator(InTorch(lambda z: z + torch.rand(z.shape))), []
    for seed in 1, 2, 1:
        estimator.reseed(seed)
        scores += [estimator.scores(X).tobytes() for _ in range(2)]
    assert len(set(scores)) == 4
    assert scores[:2] == scores[4:]

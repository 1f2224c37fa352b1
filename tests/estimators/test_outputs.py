"""A model's outputs are understood or asked about, never guessed."""

import collections

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from keras import layers
from scipy.special import expit

from isorobust.estimators import Estimator, load_model
from tests.estimators import spread
from tests.estimators.spread import InTorch, X, Y, assert_all_fooled, pgd, rotation

# Times a logit, this leaves a softmax or a sigmoid nothing but zeros and ones.
HUGE = 1e4
Pair = collections.namedtuple("Pair", ["features", "logits"])
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")


def x_over_y(logits):
    return logits[:, :1] - logits[:, 1:2]


def is_wider_than_deep(clouds):
    return (x_over_y(spread.in_numpy(clouds))[:, 0] > 0).astype(int)


def keras_binary(gain, activation, *more):
    head = layers.Dense(1, activation, use_bias=False)
    model = keras.Sequential(
        [keras.Input((None, 3)), layers.Lambda(spread.in_tensorflow), head, *more]
    )
    head.set_weights([gain * np.array([[1], [-1], [0]])])
    return model


def traced(module):
    return torch.jit.trace(module.eval(), torch.tensor(X))


ONE_OUTPUT = {
    "keras logit": lambda: keras_binary(1, None),
    "keras saturated": lambda: keras_binary(HUGE, "sigmoid"),
    "keras saturated (B,)": lambda: keras_binary(HUGE, "sigmoid", layers.Reshape(())),
    "tf.function (B,)": lambda: tf.function(
        lambda x: tf.sigmoid(HUGE * x_over_y(spread.in_tensorflow(x)))[:, 0]
    ),
    "torch logit (B,)": lambda: InTorch(lambda z: x_over_y(z)[:, 0]),
    "torch logit between 0 and 1": lambda: InTorch(lambda z: 1e-2 * x_over_y(z)),
    "torch saturated": lambda: InTorch(lambda z: (HUGE * x_over_y(z)).sigmoid()),
    "torch squeezed": lambda: InTorch(lambda z: (HUGE * x_over_y(z)).sigmoid().squeeze()),
    "TorchScript": lambda: traced(InTorch(lambda z: (HUGE * x_over_y(z)).sigmoid()[:, 0])),
    "written out": lambda: InTorch(lambda z: 1 / (1 + (-x_over_y(z)).exp())),
}


@pytest.mark.parametrize("name", ONE_OUTPUT)
def test_one_sigmoid_or_logit_is_a_two_class_model(name):
    estimator = Estimator(ONE_OUTPUT[name]())
    with pytest.warns(UserWarning, match="one output.*two classes"):
        assert_all_fooled(pgd(estimator), is_wider_than_deep)
    assert estimator.scores(X).shape == (len(X), 2)


@pytest.mark.filterwarnings("ignore:The model")
@pytest.mark.parametrize("gain", [1, HUGE, 1e15])
def test_a_numpy_sigmoid_is_split_at_one_half(gain):
    def model(clouds):
        return expit(gain * x_over_y(spread.in_numpy(clouds)))

    estimator = Estimator(model)
    assert_all_fooled(rotation(estimator), is_wider_than_deep)
    # Its probabilities are 0.27 and 0.73, which cut down to whole numbers would both be class 0.
    undecided = np.zeros((2, 2, 3), "float32")
    undecided[[0, 1], 0, [1, 0]] = (2 * gain) ** -0.5
    np.testing.assert_array_equal(estimator.predict(undecided), [0, 1])


def test_one_number_that_may_be_either_is_asked_about():
    def model(clouds):
        logits = spread.in_numpy(clouds)
        return 0.3 + 0.1 * logits[:, 0] / logits.sum(axis=1)

    with pytest.raises(ValueError, match=r'logit or a probability.*outputs="logits"'):
        rotation(model).run(X)
    assert (Estimator(model, outputs="logits").predict(X) == 1).all()
    assert (Estimator(model, outputs="probabilities").predict(X) == 0).all()


def test_a_probability_that_leaves_its_range_is_refused():
    estimator = Estimator(lambda x: x[:, 0, 0], outputs="probabilities")
    with pytest.raises(ValueError, match="If that is a logit"):
        estimator.predict(np.full((2, 4, 3), 1.5))


def test_labels_as_floats_stay_labels():
    assert_all_fooled(rotation(lambda x: spread.classes(x).astype(float)))


def features(logits):
    return torch.cat([-logits, logits.square()], dim=1) - 9


@pytest.mark.parametrize(
    ("finish", "key"),
    [
        (lambda z: [features(z), z], 1),
        (lambda z: (z, features(z)[:, :2]), 0),
        (lambda z: (-z, z), 1),
        (lambda z: {"embedding": features(z), "scores": z}, "scores"),
        (lambda z: (features(z), (z, None)), (1, 0)),
    ],
)
def test_outputs_that_could_each_be_the_scores_are_asked_about(finish, key):
    with pytest.raises(ValueError, match=r"of shape \(B, 3\).*output_key="):
        pgd(InTorch(finish)).run(X)
    assert_all_fooled(pgd(Estimator(InTorch(finish), output_key=key)))


@pytest.mark.parametrize(
    "finish",
    [
        lambda z: (z[:, :, None] * z[:, None], z),
        lambda z: (z.sum(), None, z),
        lambda z: (z.argmax(1), z.softmax(1), z),
        lambda z: (z.log_softmax(1), features(z)),
        lambda z: Pair(features(z), z),
    ],
)
def test_scores_that_are_evident_are_found(finish):
    assert_all_fooled(pgd(InTorch(finish)))


def test_a_keras_output_named_logits_is_found_and_a_wrong_key_is_named():
    clouds = keras.Input((None, 3))
    logits = layers.Lambda(spread.in_tensorflow, name="logits")(clouds)
    model = keras.Model(clouds, [layers.GlobalMaxPooling1D()(layers.Dense(7)(clouds)), logits])
    assert_all_fooled(pgd(model))
    with pytest.raises(ValueError, match=r"no output 2\. It returns 0, 1"):
        Estimator(model, output_key=2).predict(X)


@pytest.mark.parametrize("weights", [1, np.ones((48, 1))], ids=["any size", "48 points"])
def test_points_are_not_taken_for_classes(weights):
    with pytest.raises(ValueError, match=r"each of the 48 points.*channels_first=True"):
        rotation(lambda x: (weights * x).std(axis=2)).run(X)


def test_as_many_classes_as_points_are_classes():
    assert_all_fooled(rotation(lambda x: np.pad(spread.in_numpy(x), ((0, 0), (0, 45)))))


class Scriptable(torch.nn.Module):
    def forward(self, clouds):
        return (8e4 * clouds.var(dim=1)).softmax(dim=-1)


SATURATED = {
    "traced": lambda: traced(Scriptable()),
    "scripted": lambda: torch.jit.script(Scriptable()),
    "frozen": lambda: torch.jit.freeze(torch.jit.script(Scriptable().eval())),
    "exported": lambda: torch.export.export(Scriptable(), (torch.tensor(X),)).module(),
    "cast": lambda: InTorch(lambda z: (HUGE * z).double().softmax(1).float()),
}


@pytest.mark.filterwarnings("error:The model")
@pytest.mark.parametrize("name", SATURATED)
def test_a_saturated_softmax_is_as_weak_as_its_logits(name):
    model = SATURATED[name]()
    for _ in range(3):  # TorchScript optimises a module that has been called a few times.
        assert model(torch.tensor(X, requires_grad=True)).count_nonzero() == len(X)
    assert_all_fooled(pgd(model))


def test_a_saved_models_saturated_sigmoid(tmp_path):
    keras_binary(HUGE, "sigmoid").export(tmp_path, verbose=False)
    with pytest.warns(UserWarning, match="one output"):
        assert_all_fooled(pgd(load_model(tmp_path)), is_wider_than_deep)


def test_a_saturated_softmax_that_is_out_of_reach_is_not_silent():
    def written_out(logits):
        powers = (HUGE * (logits - logits.amax(1, keepdim=True))).exp()
        return powers / powers.sum(1, keepdim=True)

    with pytest.warns(UserWarning, match="more robust than it is|no gradients"):
        rotation(InTorch(written_out)).run(X, Y)


@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
def test_the_error_for_a_dict_input_shows_a_wrapper_that_works():
    class TakesDict(InTorch):
        def forward(self, data):
            return super().forward(data["pos"])

    with pytest.raises(ValueError, match=r'one tensor \(B, 48, 3\).*lambda x: \{"pos": x\}'):
        pgd(TakesDict()).run(X)
    assert_all_fooled(pgd(Estimator(TakesDict(), preprocess=lambda x: {"pos": x})))

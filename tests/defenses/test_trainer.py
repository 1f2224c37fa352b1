import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from isorobust.attacks import CTRI, TSI, MinimalStretch, WorstCaseRotation
from isorobust.attacks.in_graph import InGraph
from isorobust.defenses import AdversarialTrainer
from isorobust.defenses.pool import PER_CLASS, MatrixPool
from isorobust.estimators import Estimator
from tests import victims

YAW = {"max_angle": (0, 0, np.pi / 2), "max_samples": 4, "max_iter": 1, "verbose": False}


def poles(count, seed=0):
    """Class 0 is a long pole along x, and class 1 a short one along y. Yaw swaps the easy cue."""
    rng = np.random.default_rng(seed)
    y = np.arange(count) % 2
    axes = np.array([(1, 0, 0), (0, 0.7, 0)])[y]
    x = np.linspace(-1, 1, 8)[:, None] * axes[:, None] + rng.normal(0, 0.01, (count, 8, 3))
    return x.astype("float32"), y


def fresh(loss=None):
    keras.utils.set_random_seed(0)
    hidden = [layers.Dense(32), layers.BatchNormalization(momentum=0.5), layers.ReLU()]
    head = [layers.GlobalMaxPooling1D(), layers.Dense(2)]
    model = keras.Sequential([keras.Input((None, 3)), *hidden, *head])
    loss = loss or keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.03), loss, metrics=["accuracy"])
    return model


def robust_accuracy(model, x, y):
    return np.mean(WorstCaseRotation(model, max_angle=YAW["max_angle"]).run(x, y).prediction == y)


@pytest.mark.slow
@pytest.mark.parametrize("cheap", [False, True])
def test_it_hardens_the_model_with_one_trace(cheap):
    (x, y), test = poles(96), poles(20, seed=1)
    model = fresh()
    model.fit(x, y, batch_size=16, epochs=4, verbose=0)
    assert robust_accuracy(model, *test) <= 0.5
    trainer = AdversarialTrainer(model, WorstCaseRotation(model, **YAW), cheap=cheap)
    traces, train_step = [], model.train_step
    model.train_step = lambda data: traces.append(1) or train_step(data)
    history = trainer.fit(x, y, 16, 40, verbose=False).history
    assert len(traces) == 1 + cheap
    assert all(step.compiled for _, step in trainer._mixed.turns)
    assert history["robust_accuracy"][0] < 0.7
    assert robust_accuracy(model, *test) >= 0.9


def test_a_step_is_keras_own_on_the_attack_s_result():
    """So the attack's passes leave no trace in the batch statistics."""
    x, y = poles(6)
    model, twin = fresh(), fresh()
    settings = {"max_angle": 0.3, "max_samples": 1, "max_iter": 0}  # One known rotation.
    AdversarialTrainer(model, WorstCaseRotation(model, **settings), ratio=1).train_on_batch(x, y)
    twin.train_on_batch(WorstCaseRotation(twin, **settings).generate(x), y)
    for found, expected in list(zip(model.get_weights(), twin.get_weights(), strict=True))[4:]:
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "settings"),
    [(CTRI, {"max_samples": 2, "max_iter": 60, "step_size": 0.02}), (MinimalStretch, {})],
)
def test_the_in_graph_driver_compiles_and_fools(kind, settings, estimator, model, x, y):
    driver = InGraph(kind(estimator, max_angle=0.05, **settings).plan(x, None))
    graph = tf.function(driver, jit_compile=True, autograph=False)
    x_adv, state, _ = graph(tf.constant(x), [], *driver.start(x, y, None))
    assert state["found"].numpy().all()
    assert (victims.classify(model, x_adv) != y).all()


class Interrupt(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 2:
            raise KeyboardInterrupt


@pytest.mark.slow
def test_resumes_to_the_same_weights_and_posterior(tmp_path):
    x, y = poles(24)

    def run(folder, x=x, **options):
        model = fresh()
        attack = TSI(model, max_angle=1.0, max_samples=3)
        history = AdversarialTrainer(model, [attack]).fit(
            x, y, 8, 3, checkpoints=tmp_path / folder, verbose=False, **options
        )
        return model.get_weights(), attack.posterior, history.epoch

    weights, posterior, _ = run("whole")
    assert posterior.attempts == 3 * 3 * 4 * 3
    with pytest.raises(KeyboardInterrupt):
        run("broken", callbacks=[Interrupt()])
    resumed, belief, epochs = run("broken")
    assert epochs == [2]
    np.testing.assert_array_equal(belief.alpha, posterior.alpha)
    for found, expected in zip(resumed, weights, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)
    with pytest.raises(FileExistsError, match="data"):
        run("broken", x=2 * x)


@pytest.mark.slow
def test_datasets_callbacks_validation_and_turns(tmp_path):
    x, y = poles(20)
    model = fresh(keras.losses.CategoricalCrossentropy(from_logits=True))
    data = tf.data.Dataset.from_tensor_slices((x, y))
    attacks = [WorstCaseRotation(model, **YAW), TSI(model, max_samples=2, max_angle=0.01)]
    stop = keras.callbacks.EarlyStopping("val_accuracy", min_delta=2, restore_best_weights=False)
    save = keras.callbacks.ModelCheckpoint(tmp_path / "last.keras")
    history = AdversarialTrainer(model, attacks).fit(
        data, batch_size=10, validation_data=data.batch(20), callbacks=[stop, save]
    )
    assert history.epoch == [0, 1]
    assert attacks[1].posterior.attempts >= 2 * 5 * 2
    clean = np.mean(victims.classify(keras.saving.load_model(tmp_path / "last.keras"), x) == y)
    assert history.history["val_accuracy"][-1] == pytest.approx(clean)
    robust = np.mean(attacks[0].run(x, y).prediction == y)
    assert history.history["val_robust_accuracy"][-1] == pytest.approx(robust, abs=0.1)


def test_an_uncompiled_softmax_model_and_an_attack_on_a_numpy_model(x, y):
    model = victims.small_pointnet(activation="softmax")
    model.layers[1].epsilon = 1e-3
    before, one_hot = x.copy(), np.eye(3)[y]
    trainer = AdversarialTrainer(model, TSI(victims.extents, max_samples=2))
    assert np.isfinite(trainer.fit(x, one_hot, nb_epochs=1).history["loss"]).all()
    assert not model.loss.get_config()["from_logits"]
    np.testing.assert_array_equal(x, before)


def test_the_pool_keeps_each_class_s_newest():
    pool, count = MatrixPool(), 2 * PER_CLASS + 10
    pool.add(np.arange(count) % 2, np.arange(count)[:, None, None] * np.ones((3, 3)))
    drawn = pool.draw(np.array([1] * 200 + [5]), np.random.default_rng(0))[:, 0, 0]
    assert set(drawn[:-1]) == set(range(11, count, 2))


def test_mistakes_are_named(model, x, y):
    attack = TSI(model)
    with pytest.raises(ValueError, match="untargeted"):
        AdversarialTrainer(model, TSI(model, targeted=True))
    with pytest.raises(ValueError, match="ratio"):
        AdversarialTrainer(model, attack, ratio=0)
    with pytest.raises(TypeError, match="Keras model"):
        AdversarialTrainer(victims.extents, attack)
    with pytest.raises(ValueError, match="needs labels"):
        AdversarialTrainer(model, attack).fit(x)
    with pytest.raises(ValueError, match="never ends"):
        AdversarialTrainer(model, attack).fit(tf.data.Dataset.from_tensors((x, y)).repeat())


def cheap_attack(victim):
    return TSI(victim, max_samples=1, verbose=False)


@pytest.mark.parametrize("save_freq", ["epoch", 1])
def test_divergence_stops_before_anything_saves_it(save_freq, tmp_path):
    """The first step's loss is finite, and leaves weights that are not."""
    model = fresh()
    model.optimizer.learning_rate = np.inf
    trainer = AdversarialTrainer(model, cheap_attack(victims.extents))
    save = keras.callbacks.ModelCheckpoint(tmp_path / "last.keras", save_freq=save_freq)
    with pytest.raises(ValueError, match="diverged in epoch 1: the weight"):
        trainer.fit(*poles(4), callbacks=[save], checkpoints=tmp_path, verbose=False)
    assert [path.name for path in tmp_path.iterdir()] == ["settings.json"]
    with pytest.raises(ValueError, match="diverged by step 2: the loss"):
        trainer.train_on_batch(*poles(4))


@pytest.mark.slow
def test_a_checkpoint_resumes_only_its_own_run(tmp_path):
    x, y = poles(8)

    def run(x=x, y=y, change=lambda model: None, victim=lambda model: model):
        change(model := fresh())
        data = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(8, seed=len(runs))
        runs.append(AdversarialTrainer(model, cheap_attack(victim(model))))
        return runs[-1].fit(data, nb_epochs=1, checkpoints=tmp_path, verbose=False).epoch

    runs = []
    assert [run(), run()] == [[0], []]
    for cause, changes in [
        ("labelled clouds", {"x": 2 * x}),
        ("labelled clouds, class counts", {"y": 0 * y}),
        ("labelled clouds", {"y": 1 - y}),
        ("architecture", {"change": lambda model: setattr(model.layers[2], "max_value", 1.0)}),
        ("learning rate", {"change": lambda model: model.optimizer.learning_rate.assign(1)}),
        ("optimizer", {"change": lambda model: setattr(model.optimizer, "beta_1", 0.5)}),
        ("loss", {"change": lambda model: setattr(model, "loss", "hinge")}),
        ("attacked model", {"victim": lambda model: fresh()}),
        ("attacked model", {"victim": lambda model: Estimator(model, preprocess=tf.identity)}),
    ]:
        with pytest.raises(ValueError, match=f"differs in its {cause}"):
            run(**changes)
    # A callback may change the rate of a model that goes on training.
    runs[0].model.optimizer.learning_rate.assign(1e-3)
    data = tf.data.Dataset.from_tensor_slices((x, y))
    assert runs[0].fit(data, nb_epochs=2, checkpoints=tmp_path, verbose=False).epoch == [1]


@pytest.mark.slow
def test_attacked_and_reused_rotations_leave_padding_and_move_normals():
    model = victims.small_pointnet(columns=6)
    model.layers[1].epsilon = 1e-3
    seen, train_step = tf.Variable(tf.zeros((1, 12, 6))), model.train_step

    def watched(data):
        seen.assign(data[0])
        return train_step(data)

    model.train_step = watched
    direction = np.array([0.6, 0.8, 0])
    pole = np.outer(np.linspace(-1, 1, 8), direction)
    x = np.pad(np.hstack([pole + 3, 0 * pole + direction]), [(0, 4), (0, 0)])[None]
    trainer = AdversarialTrainer(model, TSI(model, max_samples=1), ratio=1, cheap=True)
    for _ in "attacked", "reused":
        trainer.train_on_batch(x, [0])
        points, padding = np.split(seen.numpy()[0], [8])
        assert not padding.any()
        np.testing.assert_allclose(points[:, :3].mean(axis=0), 3, atol=1e-5)
        np.testing.assert_allclose(points[-1, :3] - 3, points[-1, 3:], atol=1e-5)
        assert points[-1, 3:] @ direction < 0.99


def test_a_model_with_one_logit_gets_the_binary_cross_entropy():
    x, y = poles(8)
    layers = [keras.layers.GlobalMaxPooling1D(), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((None, 3)), *layers])
    model.set_weights([np.array([[1], [0], [-1]]), np.array([0.2])])
    logits = np.ravel(model(x))
    attack = TSI(model, max_angle=1e-6, max_samples=1)
    with pytest.warns(UserWarning, match="two classes"):
        logs = AdversarialTrainer(model, attack).train_on_batch(x, y)
    assert logs["loss"] == pytest.approx(np.mean(np.logaddexp(0, logits) - y * logits), rel=1e-4)
    assert logs["accuracy"] == np.mean((logits > 0) == y)

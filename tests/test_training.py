import dataclasses
import functools

import keras
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from isorobust import cli, storage, training
from isorobust.attacks import TSI, WorstCaseRotation
from isorobust.checkpoints import config_digest
from isorobust.data import Dataset
from isorobust.data.augmentation import RandomRotation
from isorobust.models import ARCHITECTURES, MomentNet, RotationInvariant
from isorobust.models.layers import PointwiseBlock
from isorobust.training import Recipe, loop, train
from tests import victims

RECIPE = Recipe(epochs=6, batch_size=16, learning_rate=0.02, max_scale=1.05, validation_split=0.2)


def tiny():
    keras.utils.set_random_seed(0)
    return keras.Sequential(
        [keras.Input((None, 3)), PointwiseBlock(32, True), keras.layers.Dense(3)]
    )


@pytest.mark.slow
def test_learns_and_resumes_where_it_stopped(tmp_path, monkeypatch):
    x, y = victims.boxes(200), np.arange(200) % 3
    sample, batches = loop._sample, []

    def interrupted(*args):
        batches.append(1)
        if len(batches) == 4 * 11 + 3:  # An epoch is ten batches and the validation clouds.
            raise KeyboardInterrupt
        return sample(*args)

    monkeypatch.setattr(loop, "_sample", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(tiny(), x, y, RECIPE, checkpoints=tmp_path, logs=tmp_path, verbose=False)
    model = tiny()
    history = train(model, x, y, RECIPE, checkpoints=tmp_path, logs=tmp_path, verbose=False)
    assert len(history) == 2
    logged = EventAccumulator(str(tmp_path), {"tensors": 0}).Reload().Tensors("val_accuracy")
    assert [event.step for event in logged] == [1, 2, 3, 4, 5, 6]
    assert history[0]["accuracy"] > 0.85
    assert np.mean(victims.classify(model, victims.boxes(30, seed=1)) == y[:30]) > 0.9
    with pytest.raises(FileExistsError, match=r"different settings \(data"):
        train(tiny(), 2 * x, y, RECIPE, checkpoints=tmp_path, verbose=False)


def test_the_schedule_ends_on_whole_clouds():
    points = [Recipe().points_at(step / 100, 1024) for step in range(100)]
    assert [points.count(size) for size in (128, 256, 512, 1024)] == [55, 32, 9, 4]
    assert Recipe().points_at(0, 50) == 50


@pytest.mark.parametrize("wrong", [{"epochs": 0}, {"max_scale": 0.5}, {"validation_split": 1}])
def test_a_wrong_recipe_is_refused(wrong):
    with pytest.raises(ValueError, match=r"at least|≥"):
        Recipe(**wrong)


SHORT = Recipe(epochs=1, batch_size=4, validation_split=0)
X, Y = victims.boxes(8, points=16), np.arange(8) % 3


def dense(activation="relu", columns=3):
    hidden = keras.layers.Dense(8, activation), keras.layers.GlobalMaxPooling1D()
    return keras.Sequential([keras.Input((None, columns)), *hidden, keras.layers.Dense(3)])


@pytest.mark.parametrize(
    ("make", "scale", "changes", "cause"),
    [
        (dense, 1, {"learning_rate": 1e30}, "the loss"),
        (dense, 1, {"learning_rate": 1e30, "batch_size": 8}, "the model's output"),
        (dense, 1, {"learning_rate": 1e30, "validation_split": 0.5}, "the validation loss"),
        (tiny, 1e20, {}, "the (loss|weight)"),
    ],
)
@pytest.mark.slow
def test_divergence_is_named_and_not_checkpointed(make, scale, changes, cause, tmp_path):
    recipe = dataclasses.replace(SHORT, **changes)
    with pytest.raises(training.DivergenceError, match=f"epoch 1: {cause}.*lower learning rate"):
        train(make(), scale * X, Y, recipe, checkpoints=tmp_path, verbose=False)
    assert not list(tmp_path.glob("*.npz"))


def test_bad_data_is_refused_before_any_step():
    spoilt = X.copy()
    spoilt[5, 2, 1] = np.nan
    for x, y, cause in (spoilt, Y, "Cloud 5 holds NaN"), (X, Y - 1, "Label -1 of cloud 0"):
        with pytest.raises(ValueError, match=cause):
            train(dense(), x, y, SHORT)


def test_a_checkpoint_resumes_only_its_own_run(tmp_path, capsys):
    run = functools.partial(train, x=X, y=Y, recipe=SHORT, checkpoints=tmp_path)
    first, again = dense(), dense()
    run(first)
    assert run(again) == []
    assert "Resuming after epoch 1" in capsys.readouterr().out
    np.testing.assert_equal(again.get_weights(), first.get_weights())
    other = dense("tanh")
    before = other.get_weights()
    with pytest.raises(ValueError, match="differs in its architecture"):
        run(other)
    np.testing.assert_equal(other.get_weights(), before)
    for changes in {"y": Y[::-1]}, {"attack": TSI}, {"layers": [RandomRotation()]}:
        with pytest.raises(FileExistsError, match="different settings"):
            run(dense(), **changes)


def test_architectures_differ_by_their_settings_and_wiring_but_not_by_their_names():
    def wired(skip):
        clouds = keras.Input((None, 3))
        first = keras.layers.Dense(3)(clouds)
        second = keras.layers.Dense(3)(first)
        return keras.Model(clouds, second + keras.layers.Lambda(lambda x: x)(skip(clouds, first)))

    class Subclassed(keras.Model):
        def __init__(self, rate, handle):
            super().__init__()
            self.dropout, self.handle = keras.layers.Dropout(rate), handle

    makers = [
        lambda: RotationInvariant(MomentNet(2)),
        lambda: RotationInvariant(MomentNet(2), reflections=True),
        lambda: wired(lambda clouds, first: clouds),
        lambda: wired(lambda clouds, first: first),
        lambda: Subclassed(0.1, object()),
        lambda: Subclassed(0.5, object()),
    ]
    first, second = ([config_digest(make()) for make in makers] for _ in range(2))
    assert first == second
    assert len(set(first)) == len(makers)


def test_a_checkpoint_of_version_1_resumes_unless_it_had_diverged(tmp_path):
    run = functools.partial(train, x=X, y=Y, recipe=SHORT, checkpoints=tmp_path, verbose=False)
    first, again, path = dense(), dense(), tmp_path / "last.npz"
    run(first)
    arrays = storage.load_arrays(path, "training", 2)
    del arrays["digests"]
    storage.save_arrays(path, "training", 1, arrays)
    run(again)
    np.testing.assert_equal(again.get_weights(), first.get_weights())
    storage.save_arrays(path, "training", 1, arrays | {"variable_1": np.full(8, np.nan)})
    with pytest.raises(ValueError, match="diverged"):
        run(dense())


def test_a_defence_is_recorded_as_version_1_did_so_that_its_folders_are_accepted(tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    options = {"attack": WorstCaseRotation, "layers": [RandomRotation()], "checkpoints": tmp_path}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "_sample", interrupt)
        with pytest.raises(KeyboardInterrupt):
            train(dense(), X, Y, SHORT, **options)
    (attack, *_), layer = storage.read_record(tmp_path)["defense"]
    assert "normals=False" in attack
    assert set(layer) == {"trainable", "dtype", "p", "max_angle", "seed"}


def test_the_model_sees_zero_padding_last_and_normals_that_fit():
    seen = []

    class Spy(keras.layers.Layer):
        def build(self, shape):
            self.batch = self.add_weight((4, 200, 6), "zeros", trainable=False)
            seen.append(self.batch)

        def call(self, clouds, training=False):
            if training:
                self.batch.assign(clouds)
            return clouds

    flat = victims.boxes(4, points=150) * (1, 0, 1) + 50
    x = np.pad(np.dstack([flat, 0 * flat + (0, -1, 0)]), [(0, 0), (0, 50), (0, 0)])
    model = keras.Sequential([keras.Input((200, 6)), Spy(), dense(columns=6)])
    train(model, x, Y[:4], dataclasses.replace(SHORT, turn_axis="z"), verbose=False)
    points, padding = np.split(seen[0].numpy(), [150], axis=1)
    assert not padding.any()
    assert np.abs(points[..., 3]).max() > 0.1
    # Only the jitter leaves the plane. Had the padding counted for the radius, it would be large.
    heights = (points[..., :3] * points[..., 3:]).sum(axis=2)
    assert np.ptp(heights, axis=1).max() < 0.1


class TestCommand:
    @pytest.fixture(autouse=True)
    def small_model_and_data(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setitem(ARCHITECTURES, "pointnet", lambda *_: dense())
        np.savez("d.npz", points=X, labels=Y)

    def test_divergence_fails_and_a_lower_rate_then_works(self, tmp_path, capsys):
        command = "train --data d.npz --epochs 3 --learning_rate".split()
        assert cli.main([*command, "1e30"]) == 2
        assert "Training diverged" in capsys.readouterr().err
        assert not (tmp_path / "model.keras").exists()
        assert cli.main([*command, "0.01"]) == 0

    def test_files_that_appear_meanwhile_stay_and_so_does_the_model(
        self, tmp_path, monkeypatch, capsys
    ):
        save, theirs = keras.Model.save, [tmp_path / "model.keras", tmp_path / "model-2.keras"]

        def save_while_others_write(model, path):
            save(model, path)
            for each in theirs:
                each.write_text("another run's")

        monkeypatch.setattr(keras.Model, "save", save_while_others_write)
        assert cli.main("train --data d.npz --epochs 1".split()) == 0
        assert [path.read_text() for path in theirs] == ["another run's"] * 2
        assert "Saved model-3.keras" in capsys.readouterr().out
        assert keras.saving.load_model("model-3.keras").layers[-1].bias.numpy().any()
        assert not (tmp_path / "model.checkpoints").exists()

    def test_the_model_learns_that_its_data_was_mirrored(self, monkeypatch):
        data = Dataset(X, Y, up_axis="y", mirrored=True)
        monkeypatch.setattr(cli.common, "load_data", lambda *_, **__: data)
        monkeypatch.setattr(training, "train", lambda *_, **__: None)
        monkeypatch.setattr(training, "discard_checkpoints", lambda folder: None)
        assert cli.main("train --data d.npz --model momentnet --defense invariant".split()) == 0
        model = keras.saving.load_model("model.keras")
        assert (model.up_axis, model.mirrored) == ("y", True)

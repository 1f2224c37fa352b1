import keras
import numpy as np
import pytest

from isorobust import training
from isorobust.models.layers import PointwiseBlock
from isorobust.training import Recipe, train
from tests import victims

RECIPE = Recipe(epochs=6, batch_size=16, learning_rate=0.02, max_scale=1.05, validation_split=0.2)


def tiny():
    keras.utils.set_random_seed(0)
    return keras.Sequential(
        [keras.Input((None, 3)), PointwiseBlock(32, True), keras.layers.Dense(3)]
    )


def test_learns_and_resumes_where_it_stopped(tmp_path, monkeypatch):
    x, y = victims.boxes(200), np.arange(200) % 3
    batches, epochs = training._batches, []

    def interrupted(*args):
        epochs.append(1)
        if len(epochs) == 5:
            raise KeyboardInterrupt
        return batches(*args)

    monkeypatch.setattr(training, "_batches", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(tiny(), x, y, RECIPE, checkpoints=tmp_path, verbose=False)
    model = tiny()
    history = train(model, x, y, RECIPE, checkpoints=tmp_path, verbose=False)
    assert len(history) == 2
    assert history[0]["accuracy"] > 0.85
    assert np.mean(victims.classify(model, victims.boxes(30, seed=1)) == y[:30]) > 0.9
    with pytest.raises(FileExistsError, match=r"different settings \(data"):
        train(tiny(), 2 * x, y, RECIPE, checkpoints=tmp_path, verbose=False)


def test_the_schedule_ends_on_whole_clouds():
    points = [Recipe().points_at(epoch, 1024) for epoch in range(32)]
    assert [points.count(size) for size in (128, 256, 512, 1024)] == [17, 10, 3, 2]
    assert Recipe(epochs=1).points_at(0, 1024) == 1024
    assert Recipe().points_at(0, 50) == 50


@pytest.mark.parametrize("wrong", [{"epochs": 0}, {"max_scale": 0.5}, {"validation_split": 1}])
def test_a_wrong_recipe_is_refused(wrong):
    with pytest.raises(ValueError, match=r"at least|≥"):
        Recipe(**wrong)

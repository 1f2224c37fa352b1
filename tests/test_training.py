import keras
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from isorobust.models.layers import PointwiseBlock
from isorobust.training import Recipe, loop, train
from tests import victims

RECIPE = Recipe(epochs=6, batch_size=16, learning_rate=0.02, max_scale=1.05, validation_split=0.2)


def tiny():
    keras.utils.set_random_seed(0)
    return keras.Sequential(
        [keras.Input((None, 3)), PointwiseBlock(32, True), keras.layers.Dense(3)]
    )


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

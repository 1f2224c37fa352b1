"""Small classifiers whose right answers are known."""

import keras
import numpy as np
import tensorflow as tf
import torch
from keras import layers


def boxes(count, points=48, seed=0):
    """Clouds that are longest along x, y and z in turn."""
    rng = np.random.default_rng(seed)
    sizes = rng.uniform(0.45, 0.7, (count, 3))
    sizes[np.arange(count), np.arange(count) % 3] = 1
    return (rng.uniform(-1, 1, (count, points, 3)) * sizes[:, None]).astype("float32")


def small_pointnet(scale=1.0, activation=None, columns=3):
    """Stock layers that name a cloud's longest axis: logit i is `scale` × the extent along i."""
    model = keras.Sequential(
        [
            keras.Input((None, columns)),
            layers.Conv1D(6, 1),
            layers.BatchNormalization(epsilon=0.0),
            layers.ReLU(),
            layers.GlobalMaxPooling1D(),
            layers.Dense(3, activation),
        ]
    )
    directions = np.hstack([np.eye(columns, 3), -np.eye(columns, 3)])
    model.layers[0].set_weights([directions[None], np.zeros(6)])
    model.layers[-1].set_weights([scale * np.vstack([np.eye(3)] * 2), np.zeros(3)])
    return model


def extents(clouds):
    """`small_pointnet` in NumPy."""
    return clouds[..., :3].max(axis=1).clip(0) - clouds[..., :3].min(axis=1).clip(max=0)


class TorchExtents(torch.nn.Module):
    """`small_pointnet` in PyTorch, on `(B, 3, N)`."""

    def __init__(self, finish=lambda logits: logits):
        super().__init__()
        self.lift = torch.nn.Conv1d(3, 6, 1, bias=False)
        self.lift.weight.data = torch.cat([torch.eye(3), -torch.eye(3)])[..., None]
        self.norm = torch.nn.BatchNorm1d(6, eps=1e-12)
        self.dropout = torch.nn.Dropout(0.5)
        self.finish = finish

    def forward(self, clouds):
        reach = self.dropout(self.norm(self.lift(clouds)).relu().max(dim=2).values)
        return self.finish(reach[:, :3] + reach[:, 3:])


def classify(model, clouds):
    return np.array([np.argmax(model(np.asarray(cloud, "float32")[None])) for cloud in clouds])


def pole(count=1):
    """Two points, at z = ±1. A maps them to a height of A[2, 2]."""
    return np.tile(np.float32([[0, 0, 1], [0, 0, -1]]), (count, 1, 1))


def upright(threshold):
    """Class 0 while a pole's squared height is above `threshold`."""

    def logits(clouds):
        height = tf.reduce_mean(clouds[..., 2] ** 2, axis=1)
        return 100 * tf.stack([height, threshold + 0 * height], axis=1)

    return logits

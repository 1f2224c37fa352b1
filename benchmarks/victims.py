"""The benchmarks' data and victims, each victim in Keras and in PyTorch with the same weights."""

import itertools
import os
from pathlib import Path

import keras
import numpy as np
import torch
from keras import layers
from torch import nn

from isorobust.data import load_dataset
from isorobust.models import load_pretrained
from isorobust.models.layers import PointwiseBlock


def data_folder() -> Path:
    if "ISOROBUST_TEST_DATA" not in os.environ:
        raise SystemExit("Set ISOROBUST_TEST_DATA to the data folder (see docs/benchmarks.md).")
    return Path(os.environ["ISOROBUST_TEST_DATA"])


def modelnet40_test(up_axis: str) -> tuple[np.ndarray, np.ndarray]:
    """The test split in one fixed random order, since the file is sorted by class."""
    data = load_dataset(data_folder() / "modelnet40_test.npz", up_axis="z").matched(None, up_axis)
    order = np.random.default_rng(0).permutation(len(data))
    return data.clouds[order], data.labels[order]


def _pointwise(*widths: int, eps: float = 1e-3) -> nn.Sequential:
    blocks = [
        (nn.Conv1d(before, after, 1), nn.BatchNorm1d(after, eps), nn.ReLU())
        for before, after in itertools.pairwise(widths)
    ]
    return nn.Sequential(*(layer for block in blocks for layer in block))


class TorchPointNet(nn.Module):
    """Pointwise layers, a maximum and a dense head, on `(B, C, N)`. It also serves as a T-Net."""

    def __init__(self, widths: tuple[int, ...], outputs: int, eps: float = 1e-3) -> None:
        super().__init__()
        self.pointwise = _pointwise(*widths, eps=eps)
        self.head = nn.Sequential(
            *(nn.Linear(widths[-1], 512), nn.BatchNorm1d(512, eps), nn.ReLU()),
            *(nn.Linear(512, 256), nn.BatchNorm1d(256, eps), nn.ReLU()),
            nn.Linear(256, outputs),
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.head(self.pointwise(features).max(dim=2).values)


class TorchPointNetWithTNets(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.input_net = TorchPointNet((3, 64, 128, 1024), 3 * 3)
        self.first = _pointwise(3, 64)
        self.feature_net = TorchPointNet((64, 64, 128, 1024), 64 * 64)
        self.rest = TorchPointNet((64, 128, 1024), 40)

    def forward(self, clouds: torch.Tensor) -> torch.Tensor:
        features = self.first(self._aligned(self.input_net, clouds))
        return self.rest(self._aligned(self.feature_net, features))

    @staticmethod
    def _aligned(net: nn.Module, features: torch.Tensor) -> torch.Tensor:
        width = features.shape[1]
        return (net(features).view(-1, width, width) + torch.eye(width)).mT @ features


def _copy_weights(source: keras.Model, target: nn.Module) -> nn.Module:
    """Copies layer by layer: both list their layers in the order in which they run."""
    weights = []
    for layer in source.layers:
        values = layer.get_weights()
        if isinstance(layer, PointwiseBlock):
            weights += [values[:1], values[1:]]
        elif values:
            weights.append(values)
    modules = [m for m in target.modules() if isinstance(m, nn.Conv1d | nn.Linear | nn.BatchNorm1d)]
    for module, values in zip(modules, weights, strict=True):
        if isinstance(module, nn.BatchNorm1d):
            tensors = module.weight, module.bias, module.running_mean, module.running_var
        else:
            tensors = module.weight, module.bias
            values = values[0].T.reshape(module.weight.shape), values[1] if values[1:] else 0.0
        for tensor, value in zip(tensors, values, strict=True):
            tensor.data.copy_(torch.as_tensor(value))
    return target.eval().requires_grad_(False)


def pretrained() -> tuple[keras.Model, nn.Module, str]:
    """Our PointNet, its PyTorch twin, and their upright axis."""
    model = load_pretrained("pointnet")
    return model, _copy_weights(model, TorchPointNetWithTNets()), "z"


def third_party() -> tuple[keras.Model, nn.Module, str]:
    """learning3d's PointNet from stock Keras layers, its PyTorch twin, and their upright axis."""
    stored = np.load(data_folder() / "third_party_pointnet.npz")
    model = keras.Sequential([keras.Input((None, 3))])

    def add_linear(name: str) -> None:
        kernel = stored[f"{name}.weight"].T
        units = kernel.shape[-1]
        model.add(layers.Conv1D(units, 1) if kernel.ndim == 3 else layers.Dense(units))
        model.layers[-1].set_weights([kernel, stored[f"{name}.bias"]])

    def add_block(linear: str, norm: str) -> None:
        add_linear(linear)
        model.add(layers.BatchNormalization(epsilon=1e-5))
        parts = ("weight", "bias", "running_mean", "running_var")
        model.layers[-1].set_weights([stored[f"{norm}.{part}"] for part in parts])
        model.add(layers.ReLU())

    for index in range(1, 6):
        add_block(f"feature_model.conv{index}", f"feature_model.bn{index}")
    model.add(layers.GlobalMaxPooling1D())
    for index in (1, 2):
        add_block(f"linear{index}", f"bn{index}")
    add_linear("linear3")
    return model, _copy_weights(model, TorchPointNet((3, 64, 64, 64, 128, 1024), 40, 1e-5)), "y"


VICTIMS = {"third-party": third_party, "pretrained": pretrained}

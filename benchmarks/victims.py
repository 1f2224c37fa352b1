"""The benchmarks' data and victims, each victim in Keras and in PyTorch with the same weights."""

import functools

import keras
import numpy as np
import torch
from keras import layers
from torch import nn

from benchmarks import networks
from benchmarks.common import data_folder
from isorobust.data import load_dataset
from isorobust.models import load_pretrained
from isorobust.models.classifier import LocalClassifier
from isorobust.models.layers import NormalisedLinear


def modelnet40_test(up_axis: str) -> tuple[np.ndarray, np.ndarray]:
    """The test split in one fixed random order, since the file is sorted by class."""
    data = load_dataset(data_folder() / "modelnet40_test.npz", up_axis="z")
    data = data.matched(None, up_axis, mirrored=up_axis == "y")  # As the y-up releases are.
    order = np.random.default_rng(0).permutation(len(data))
    return data.clouds[order], data.labels[order]


class TorchPointNet(nn.Module):
    """Pointwise layers, a maximum and a dense head, on `(B, C, N)`. It also serves as a T-Net."""

    def __init__(self, widths: tuple[int, ...], outputs: int, eps: float = 1e-3) -> None:
        super().__init__()
        self.pointwise = networks.blocks(*widths, axes=1, eps=eps)
        self.head = networks.head(widths[-1], outputs, eps=eps)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.head(self.pointwise(features).max(dim=2).values)


class TorchPointNetWithTNets(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.input_net = TorchPointNet((3, 64, 128, 1024), 3 * 3)
        self.first = networks.blocks(3, 64, axes=1)
        self.feature_net = TorchPointNet((64, 64, 128, 1024), 64 * 64)
        self.rest = TorchPointNet((64, 128, 1024), 40)

    def forward(self, clouds: torch.Tensor) -> torch.Tensor:
        features = self.first(self._aligned(self.input_net, clouds))
        return self.rest(self._aligned(self.feature_net, features))

    @staticmethod
    def _aligned(net: nn.Module, features: torch.Tensor) -> torch.Tensor:
        width = features.shape[1]
        return (net(features).view(-1, width, width) + torch.eye(width)).mT @ features


TWINS = {
    "pointnet": TorchPointNetWithTNets,
    "pointnet2": networks.PointNet2,
    "pointnet2_msg": functools.partial(networks.PointNet2, multi_scale=True),
    "dgcnn": networks.DGCNN,
    "rscnn": networks.RSCNN,
}


def copy_weights(source: keras.Model, target: nn.Module) -> nn.Module:
    """Copies layer by layer, in the order in which both were built."""
    weights = []
    for layer in _in_building_order(source):
        values = layer.get_weights()
        weights += [values[:1], values[1:]] if isinstance(layer, NormalisedLinear) else [values]
    kinds = nn.Conv1d | nn.Conv2d | nn.Linear | nn.BatchNorm1d | nn.BatchNorm2d
    modules = [module for module in target.modules() if isinstance(module, kinds)]
    for module, values in zip(modules, weights, strict=True):
        if hasattr(module, "running_mean"):
            tensors = module.weight, module.bias, module.running_mean, module.running_var
        else:
            tensors = module.weight, module.bias
            values = values[0].T.reshape(module.weight.shape), values[1] if values[1:] else 0.0
        for tensor, value in zip(tensors, values, strict=True):
            tensor.data.copy_(torch.as_tensor(value))
    return target.eval().requires_grad_(False)


def _in_building_order(model: keras.Model) -> list[keras.Layer]:
    """By the counter in their outputs' names, since `model.layers` interleaves branches."""
    body = model.get_layer("body") if isinstance(model, LocalClassifier) else model
    weighted = [layer for layer in body.layers if layer.weights]
    return sorted(
        weighted, key=lambda layer: int(layer.output.name.removeprefix("keras_tensor")[1:] or 0)
    )


def pretrained(name: str = "pointnet") -> tuple[keras.Model, nn.Module, str]:
    """One of our models, its PyTorch twin, and their upright axis."""
    model = load_pretrained(name)
    return model, copy_weights(model, TWINS[name]()), "z"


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
    return model, copy_weights(model, TorchPointNet((3, 64, 64, 64, 128, 1024), 40, 1e-5)), "y"


VICTIMS = {"third-party": third_party, "pretrained": pretrained}

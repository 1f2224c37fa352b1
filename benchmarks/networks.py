"""PointNet++, DGCNN and RS-CNN as their papers state them, in plain PyTorch, on `(B, 3, N)`.

They pick the same centres and neighbours as ours, so with our weights they give our logits.
"""

import itertools

import torch
from torch import nn

from isorobust.geometry.ordering import OUTWARD_BIAS
from isorobust.models import dgcnn, pointnet2, rscnn
from isorobust.models.grouping import FULL_SIZE, LEAST_NEIGHBOURS


def blocks(*widths: int, axes: int, leak: float = 0.0, eps: float = 1e-3) -> nn.Sequential:
    """Linear, batch norm and ReLU layers, on tensors with this many axes after the channels."""
    layers = []
    for pair in itertools.pairwise(widths):
        convolution = nn.Conv2d if axes == 2 else nn.Conv1d
        layers += [
            convolution(*pair, 1) if axes else nn.Linear(*pair),
            (nn.BatchNorm2d if axes == 2 else nn.BatchNorm1d)(pair[1], eps),
            nn.LeakyReLU(leak, inplace=True) if leak else nn.ReLU(inplace=True),
        ]
    return nn.Sequential(*layers)


def head(width: int, classes: int, leak: float = 0.0, eps: float = 1e-3) -> nn.Sequential:
    hidden = blocks(width, 512, 256, axes=0, leak=leak, eps=eps)
    return nn.Sequential(hidden, nn.Linear(256, classes))


def _scaled(count: int, points: int, least: int = 1) -> int:
    return min(points, max(least, count * min(points, FULL_SIZE) // FULL_SIZE))


def _group(values: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    """`(B, C, N)` at indices `(B, M, K)`, as `(B, C, M, K)`."""
    return values.mT[torch.arange(len(values))[:, None, None], indices].permute(0, 3, 1, 2)


@torch.no_grad()
def _farthest_order(clouds: torch.Tensor, count: int) -> torch.Tensor:
    batch = torch.arange(len(clouds))
    outward = (clouds - clouds.mean(dim=2, keepdim=True)).square().sum(dim=1)
    bias = 1 + OUTWARD_BIAS * outward / outward.amax(dim=1, keepdim=True)
    gaps, chosen = torch.full_like(bias, torch.inf), [outward.argmax(dim=1)]
    for _ in range(count):
        distances = (clouds - clouds[batch, :, chosen[-1], None]).square().sum(dim=1)
        gaps = torch.minimum(gaps, distances * bias)
        chosen.append(gaps.argmax(dim=1))
    samples = torch.stack(chosen[:count], dim=1)
    others = gaps.scatter(1, samples, -1).argsort(dim=1, descending=True)[:, :-count]
    return torch.cat([samples, others], dim=1)


def _sorted(clouds: torch.Tensor) -> torch.Tensor:
    order = _farthest_order(clouds, _scaled(512, clouds.shape[2]))
    return clouds.gather(2, order[:, None].expand(-1, 3, -1))


@torch.no_grad()
def _ball(centres: torch.Tensor, points: torch.Tensor, radius: float, count: int) -> torch.Tensor:
    size = points.shape[2]
    keys = torch.where(torch.cdist(centres.mT, points.mT) <= radius, torch.arange(size), size)
    first = keys.topk(count, largest=False).values
    return torch.where(first < size, first, first[:, :, :1])


class PointNet2(nn.Module):
    def __init__(self, classes: int = 40, multi_scale: bool = False) -> None:
        super().__init__()
        self.levels = pointnet2.MULTI_SCALE if multi_scale else pointnet2.SINGLE_SCALE
        self.scales, width = nn.ModuleList(), 3
        for _, scales in self.levels:
            self.scales.extend(blocks(width, *widths, axes=2) for *_, widths in scales)
            width = 3 + sum(widths[-1] for *_, widths in scales)
        self.whole, self.head = blocks(width, 256, 512, 1024, axes=1), head(1024, classes)

    def forward(self, clouds: torch.Tensor) -> torch.Tensor:
        size, networks = clouds.shape[2], iter(self.scales)
        points = rows = _sorted(clouds)
        for count, scales in self.levels:
            centres, pooled = points[:, :, : _scaled(count, size)], []
            for radius, neighbours, _ in scales:
                balls = _ball(centres, points, radius, _scaled(neighbours, size, LEAST_NEIGHBOURS))
                pairs = _group(rows, balls)
                pairs[:, :3] -= rows[:, :3, : centres.shape[2], None]
                pooled.append(next(networks)(pairs).max(dim=3).values)
            points, rows = centres, torch.cat([pointnet2.POSITION_GAIN * centres, *pooled], dim=1)
        return self.head(self.whole(rows).max(dim=2).values)


class DGCNN(nn.Module):
    def __init__(self, classes: int = 40) -> None:
        super().__init__()
        pairs = itertools.pairwise((3, 64, 64, 128, 256))
        self.edges = nn.ModuleList(blocks(2 * a, b, axes=2, leak=dgcnn.LEAK) for a, b in pairs)
        self.whole = blocks(512, 1024, axes=1, leak=dgcnn.LEAK)
        self.head = head(2048, classes, dgcnn.LEAK)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        count, layers = _scaled(dgcnn.NEIGHBOURS, features.shape[2], LEAST_NEIGHBOURS), []
        for edge in self.edges:
            with torch.no_grad():
                nearness = 2 * features.mT @ features - features.square().sum(dim=1, keepdim=True)
            others = _group(features, nearness.topk(count).indices)
            own = features[..., None].expand_as(others)
            features = edge(torch.cat([others - own, own], dim=1)).max(dim=3).values
            layers.append(features)
        whole = self.whole(torch.cat(layers, dim=1))
        return self.head(torch.cat([whole.max(dim=2).values, whole.mean(dim=2)], dim=1))


class _RelationShape(nn.Module):
    def __init__(self, hidden: int, width: int, units: int, lifts: bool) -> None:
        super().__init__()
        self.lift = blocks(3, width, axes=2) if lifts else None
        self.mapping = nn.Sequential(blocks(10, hidden, axes=2), nn.Conv2d(hidden, width, 1))
        self.norm, self.raising = nn.BatchNorm2d(width, 1e-3), blocks(width, units, axes=1)

    def forward(self, centres, points, features, balls) -> torch.Tensor:
        others = _group(points, balls)
        offsets = others - centres[..., None]
        distances = (offsets.square().sum(dim=1, keepdim=True) + 1e-12).sqrt()
        relations = torch.cat([distances, centres[..., None].expand_as(others), others, offsets], 1)
        rows = self.lift(offsets) if self.lift else torch.cat([offsets, _group(features, balls)], 1)
        return self.raising(self.norm(self.mapping(relations) * rows).relu_().max(dim=3).values)


class RSCNN(nn.Module):
    def __init__(self, classes: int = 40) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(
            [_RelationShape(64, 16, 128, lifts=True), _RelationShape(128, 131, 512, lifts=False)]
        )
        self.whole, self.head = blocks(515, 1024, axes=1), head(1024, classes)

    def forward(self, clouds: torch.Tensor) -> torch.Tensor:
        size, points, features = clouds.shape[2], _sorted(clouds), None
        for convolution, level in zip(self.convolutions, rscnn.LEVELS, strict=True):
            count, [(radius, neighbours)] = level
            centres = points[:, :, : _scaled(count, size)]
            balls = _ball(centres, points, radius, _scaled(neighbours, size, LEAST_NEIGHBOURS))
            points, features = centres, convolution(centres, points, features, balls)
        return self.head(self.whole(torch.cat([points, features], dim=1)).max(dim=2).values)

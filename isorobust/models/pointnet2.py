"""PointNet++ (Qi, Yi, Su and Guibas, NeurIPS 2017)."""

from typing import Any

import keras
from keras import ops

from isorobust.geometry import Tensor
from isorobust.models.classifier import LocalClassifier
from isorobust.models.grouping import Centres, FindBalls, GroupedDense, Pick
from isorobust.models.layers import dense_blocks, dense_head, normalised

# For each level its centres, and for each scale its radius, neighbours and widths.
SINGLE_SCALE = (
    (512, [(0.2, 32, (64, 64, 128))]),
    (128, [(0.4, 64, (128, 128, 256))]),
)
MULTI_SCALE = (
    (512, [(0.1, 16, (32, 32, 64)), (0.2, 32, (64, 64, 128)), (0.4, 128, (64, 96, 128))]),
    (128, [(0.2, 32, (64, 64, 128)), (0.4, 64, (128, 128, 256)), (0.8, 128, (128, 128, 256))]),
)
# Beside hundreds of features, three small coordinates would be learnt slowly. A kernel can undo
# this factor, so the network computes the same functions as the published one.
POSITION_GAIN = 10.0


@keras.saving.register_keras_serializable("isorobust")
class PointNet2(LocalClassifier):
    """PointNet++, for clouds scaled to the unit sphere.

    Args:
        multi_scale: Whether each level groups at three radii, which takes four times as long.
            The other arguments are those of `CloudClassifier`.
    """

    multi_scale: bool

    def __init__(self, *args: Any, multi_scale: bool = False, **kwargs: Any) -> None:
        # Keras takes no attribute before its `__init__`, which builds the network.
        object.__setattr__(self, "multi_scale", multi_scale)
        super().__init__(*args, **kwargs)

    @property
    def _levels(self) -> Any:
        return MULTI_SCALE if self.multi_scale else SINGLE_SCALE

    def find(self, clouds: Tensor) -> list[Tensor]:
        levels = [(centres, [scale[:2] for scale in scales]) for centres, scales in self._levels]
        return FindBalls(levels)(clouds)

    def describe(self, clouds: Tensor, *found: Tensor) -> Tensor:
        order, *remaining = found
        points = rows = Pick()(clouds, order)
        for _, scales in self._levels:
            pooled = []
            for _, _, (first, *others) in scales:
                balls = remaining.pop(0)
                pairs = dense_blocks(normalised(GroupedDense(first)(rows, balls)), *others)
                pooled.append(ops.amax(pairs, axis=2))
            points = Centres()(points, balls)
            rows = ops.concatenate([POSITION_GAIN * points, *pooled], axis=-1)
        return dense_head(ops.amax(dense_blocks(rows, 256, 512, 1024), axis=1), dropout=0.4)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"multi_scale": self.multi_scale}

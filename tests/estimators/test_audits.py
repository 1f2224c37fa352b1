"""An audit of an awkward model gives the figures of the plain one, and says what it found."""

import numpy as np
import pytest

from isorobust.evaluation import audit
from tests.estimators.spread import InTorch, X, Y
from tests.estimators.test_batches import exported, leaning
from tests.estimators.test_gradients import FrozenBackbone

pytestmark = pytest.mark.filterwarnings("ignore:The model")


@pytest.mark.parametrize(
    ("build", "note"),
    [
        (lambda: InTorch(leaning), "judged alone"),
        (lambda: InTorch(lambda z: (z[:, None], z)), "output 1"),
        (FrozenBackbone, "gives no gradients"),
        (lambda: exported(3), "batches of at least 3"),
    ],
)
@pytest.mark.slow
def test_figures_and_notes(build, note, tmp_path):
    # A quarter of a circle about each axis can make another axis the longest.
    settings = {"max_angle": np.pi / 2, "attacks": ["MinimalStretch"], "verbose": False}
    summary = audit(build(), X, Y, out=tmp_path, **settings).summary
    assert summary["clean_accuracy"]["rate"] == 1
    assert summary["worst_case_accuracy"]["rate"] == 0
    assert note in " ".join(summary["notes"])

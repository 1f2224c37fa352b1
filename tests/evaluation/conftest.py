import numpy as np
import pytest

from isorobust.evaluation import curve


@pytest.fixture
def short_curve(monkeypatch):
    """The curve's many ranges take most of a toy audit's time, and are tested by themselves."""
    monkeypatch.setattr(curve, "LADDER", (np.pi,))

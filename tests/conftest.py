import gc
import importlib
import os
from pathlib import Path

import hypothesis
import pytest
import tensorflow as tf
import threadpoolctl

from isorobust.estimators import Estimator, graphs
from tests import victims

hypothesis.settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True)
hypothesis.settings.load_profile("quick")

# ART's first import writes this file, and the test processes would race to do so.
if not Path("~/.art/config.json").expanduser().exists():
    importlib.import_module("art")


def pytest_collection_finish():
    """Tracing makes many objects, and each collection would walk through three frameworks."""
    gc.freeze()
    gc.set_threshold(100_000, 20, 20)
    threadpoolctl.threadpool_limits(1)  # The other test process has the other core.


@pytest.fixture(autouse=True)
def compile_only_where_it_is_tested(request, monkeypatch):
    """Optimising a toy victim's graphs takes far longer than most tests of what is built on it."""
    is_toy = request.path.parent.name in ("attacks", "cli", "defenses", "evaluation")
    if request.node.get_closest_marker("compiled"):
        is_toy = False
        monkeypatch.setattr(graphs, "NOT_COMPILABLE", ())
    if is_toy:
        monkeypatch.setattr(graphs, "MAX_COMPILED_SIZES", 0)
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": is_toy})


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("ISOROBUST_TEST_DATA"):
        pytest.skip("needs the real data: set ISOROBUST_TEST_DATA to its folder")
    return Path(os.environ["ISOROBUST_TEST_DATA"])


@pytest.fixture(scope="session")
def model():
    return victims.small_pointnet()


@pytest.fixture(scope="session")
def estimator(model):
    """Shared, so that its graphs are traced once."""
    return Estimator(model)


@pytest.fixture
def x():
    return victims.boxes(10)


@pytest.fixture
def y(model, x):
    return victims.classify(model, x)

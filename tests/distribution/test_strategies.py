"""Each runs in processes of its own, since TensorFlow's devices are fixed once it starts."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from isorobust.evaluation import audit
from tests import victims

ROOT = Path(__file__).parents[2]


def start(module, folder, *arguments, **environment):
    command = [sys.executable, "-m", f"tests.distribution.programs.{module}", *arguments]
    return subprocess.Popen(
        command, cwd=folder, env=os.environ | environment | {"PYTHONPATH": str(ROOT)}
    )


@pytest.mark.slow
def test_two_devices_agree_with_one(tmp_path):
    assert start("mirrored", tmp_path).wait() == 0


def workers(folder, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]}
    configs = ({"cluster": cluster, "task": {"type": "worker", "index": n}} for n in (0, 1))
    return [start("worker", folder, *arguments, TF_CONFIG=json.dumps(each)) for each in configs]


@pytest.mark.slow
def test_two_workers_finish_the_job_after_one_was_killed(tmp_path, estimator, model):
    x = victims.boxes(37)
    y = victims.classify(model, x)
    np.savez(tmp_path / "data.npz", points=x, labels=y)
    processes = workers(tmp_path, "1", "die")
    try:
        assert processes[1].wait(200) == 9
        processes[0].kill()
        assert [path.name for path in tmp_path.glob("audit0/parts/TSI*")] == ["TSI-0.npz"]
        saved = set(x[np.load(tmp_path / "audit0/parts/TSI-0.npz")["rows"], 0, 0].tolist())
        for log in tmp_path.glob("attacked?.txt"):
            log.unlink()
        processes += workers(tmp_path, "2")
        assert [process.wait(300) for process in processes[2:]] == [0, 0]
    finally:
        for process in processes:
            process.kill()

    shares = [np.loadtxt(tmp_path / f"attacked{n}.txt", "float32").tolist() for n in (0, 1)]
    assert sorted([*saved, *shares[0], *shares[1]]) == sorted(x[:, 0, 0].tolist())
    assert [len(saved), *map(len, shares)] == [16, 11, 10]
    assert sorted(path.name for path in tmp_path.iterdir() if path.is_dir()) == [
        "audit0",
        "plain0",
        "trainer",
    ]

    found = json.loads((tmp_path / "audit0" / "results.json").read_text("utf-8"))
    expected = audit(estimator, x, y, attacks=["TSI"], max_angle=0.7, verbose=False).summary
    assert found["attacks"]["WorstCaseRotation"] == expected["attacks"]["WorstCaseRotation"]
    rates = [summary["attacks"]["TSI"]["success"] for summary in (found, expected)]
    assert max(rate["low"] for rate in rates) < min(rate["high"] for rate in rates)
    wins, losses = (
        np.sum(found["posterior"][key]) - np.size(found["posterior"][key])
        for key in ("alpha", "beta")
    )
    assert wins == rates[0]["count"]
    assert wins + losses == found["attacks"]["TSI"]["passes"] - 2 * len(x)

    first, second = (dict(np.load(tmp_path / f"trained{n}.npz")) for n in (0, 1))
    np.testing.assert_equal(first, second)
    assert first["epochs"].tolist() == [1]
    assert first["attempts"] == 2 * 9 * 2
    assert (first["arr_0"] != model.get_weights()[0]).any()

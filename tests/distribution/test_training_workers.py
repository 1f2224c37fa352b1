import json
import socket

import pytest

from tests.distribution.test_strategies import start


@pytest.mark.slow
def test_workers_with_other_data_or_orders_refuse_to_train(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]}
    configs = ({"cluster": cluster, "task": {"type": "worker", "index": n}} for n in (0, 1))
    processes = [start("differing", tmp_path, TF_CONFIG=json.dumps(each)) for each in configs]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()

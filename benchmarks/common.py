"""The data folder, time and memory, and tables in Markdown."""

import concurrent.futures
import multiprocessing
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def data_folder() -> Path:
    if "ISOROBUST_TEST_DATA" not in os.environ:
        raise SystemExit("Set ISOROBUST_TEST_DATA to the data folder (see docs/benchmarks.md).")
    return Path(os.environ["ISOROBUST_TEST_DATA"])


def timed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - start, result


def best_time(function: Callable[..., Any], *args: Any, repeats: int = 3) -> float:
    return min(timed(function, *args)[0] for _ in range(repeats))


def row(*cells: Any) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def in_fresh_process(function: Callable[..., Any], *args: Any) -> Any:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *args).result()


def peak_gb() -> float:
    """This process's peak memory, on Linux."""
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e9

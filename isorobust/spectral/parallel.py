"""Many sparse problems at once."""

import functools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")


def on_all_cores(
    function: Callable[..., T], *arguments: Iterable[Any], worth_it: bool = True
) -> list[T]:
    """`map`, in threads. Each has one BLAS thread, since more only slow such thin products down."""
    calls = list(zip(*arguments, strict=True))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with _libraries().limit(limits=1, user_api="blas"):
        if len(calls) < 2 or not worth_it:
            return [function(*call) for call in calls]
        with ThreadPoolExecutor(cores) as threads:
            return list(threads.map(lambda call: function(*call), calls))


@functools.cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()

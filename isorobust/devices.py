"""Which kind of device runs the work: a CPU wants small pieces, an accelerator large ones."""

import contextlib
import functools
from collections.abc import Iterator

import keras

_pretended: list[bool] = []


def on_accelerator() -> bool:
    """Whether Keras' back end computes on a GPU or TPU."""
    return bool(_pretended) or _has_accelerator()


@contextlib.contextmanager
def as_on_accelerator() -> Iterator[None]:
    """Builds an accelerator's graphs on any machine, to test or export them."""
    _pretended.append(True)
    try:
        yield
    finally:
        _pretended.pop()


@functools.cache
def _has_accelerator() -> bool:
    if keras.backend.backend() == "jax":
        import jax

        return jax.default_backend() != "cpu"
    import tensorflow as tf

    return any(device.device_type != "CPU" for device in tf.config.get_visible_devices())


@contextlib.contextmanager
def naming_batch_size(batch_size: int) -> Iterator[None]:
    """Turns a framework's report of a full device into advice."""
    try:
        yield
    except Exception as error:
        if type(error).__name__ not in ("ResourceExhaustedError", "OutOfMemoryError"):
            raise
        raise MemoryError(
            f"The device ran out of memory at batch_size={batch_size}. Lower batch_size, or use "
            "fewer points."
        ) from error

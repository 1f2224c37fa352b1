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

"""Which kind of device runs the work: a CPU wants small pieces, an accelerator large ones."""

import functools

import keras


@functools.cache
def on_accelerator() -> bool:
    """Whether Keras' back end computes on a GPU or TPU."""
    if keras.backend.backend() == "jax":
        import jax

        return jax.default_backend() != "cpu"
    import tensorflow as tf

    return any(device.device_type != "CPU" for device in tf.config.get_visible_devices())

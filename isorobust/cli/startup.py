"""Keeps TensorFlow's start-up messages from burying the command's output."""

import os
import sys


def import_tensorflow_quietly() -> None:
    """Unless the user has set `TF_CPP_MIN_LOG_LEVEL`."""
    if "TF_CPP_MIN_LOG_LEVEL" in os.environ or "tensorflow" in sys.modules:
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

"""How a 3D shape classifier breaks when the object is turned, bent or nudged.

Shapes are written with one alphabet throughout: clouds `(B, N, 3)`, faces `(F, 3)`, logits
`(B, C)`. Subpackages load on first use, because importing TensorFlow takes seconds and the models
also run without it.
"""

import importlib
import os
from types import ModuleType

__all__ = [
    "attacks",
    "data",
    "defenses",
    "estimators",
    "evaluation",
    "geometry",
    "models",
    "spectral",
    "training",
]

# By default TensorFlow hands a CPU's large buffers back to the system after every step, and paging
# them in again takes as long as the step. This allocator keeps them, here with no cap of its own.
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "1")
os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(2**24))
# Or its start-up notes bury our output. Errors are still raised.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def __getattr__(name: str) -> ModuleType:
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""How a 3D shape classifier breaks when the object is turned or stretched.

Shapes are written with one alphabet throughout: clouds `(B, N, 3)`, faces `(F, 3)`, logits
`(B, C)`. Subpackages load on first use, because importing TensorFlow takes seconds and the models
also run without it.
"""

import importlib
from types import ModuleType

__all__ = ["attacks", "data", "estimators", "evaluation", "geometry", "models", "training"]


def __getattr__(name: str) -> ModuleType:
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""Finds out whether a model takes a mesh's faces beside its vertices, and how."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import keras


class FacesInput(NamedTuple):
    """`call(vertices, faces, **options)` calls the model.

    Attributes:
        required: Whether it cannot do without.
        shared: Whether it takes `(F, 3)` and not `(B, F, 3)`, or None if only a call can tell.
        pack: For a Keras model with two inputs, from vertices and faces to its argument.
    """

    call: Callable[..., Any]
    required: bool
    shared: bool | None
    pack: Callable[[Any, Any], Any] | None = None


def faces_input(model: Any) -> FacesInput | None:
    """For a parameter named `faces`, or a Keras model with a second input of triangles."""
    inputs = getattr(model, "input", None) if isinstance(model, keras.Model) else None
    are_faces = [
        ("int" in str(part.dtype) or part.name == "faces") and part.shape[-1] == 3
        for part in keras.tree.flatten(inputs)
        if part is not None
    ]
    if sorted(are_faces) == [False, True]:

        def pack(vertices: Any, faces: Any) -> Any:
            parts = [faces if is_faces else vertices for is_faces in are_faces]
            return keras.tree.pack_sequence_as(inputs, parts)

        shared = keras.tree.flatten(inputs)[are_faces.index(True)].ndim == 2
        return FacesInput(
            lambda *mesh, **options: model(pack(*mesh), **options), True, shared, pack
        )

    function = model.call if isinstance(model, keras.Layer) else getattr(model, "forward", model)
    with contextlib.suppress(KeyError, TypeError, ValueError):
        parameter = inspect.signature(function).parameters["faces"]
        return FacesInput(
            lambda vertices, faces, **options: model(vertices, faces=faces, **options),
            parameter.default is parameter.empty,
            None,
        )
    return None

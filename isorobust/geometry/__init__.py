"""Free functions on arrays, usable with no model."""

from typing import Any

# Of whichever back end Keras runs on.
Tensor = Any

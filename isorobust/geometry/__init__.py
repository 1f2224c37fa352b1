"""Free functions on arrays, usable with no model."""

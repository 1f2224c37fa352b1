"""A reader for each file format. Each raises `ValueError` with a cause that follows the file name.

laspy reads LAS and LAZ. NumPy reads the rest, which are arrays behind a header: trimesh and pypcd4
refuse ordinary variants of these formats, misread others in silence, and trust a header's sizes.
"""

"""Parsers from a file's content to vertices and polygons."""

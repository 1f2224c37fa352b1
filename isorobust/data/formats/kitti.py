"""Lidar sweeps as KITTI and nuScenes store them: rows of float32, with no header.

Nothing in such a file says how wide a row is, and many other files end in `.bin`. So a width is
accepted only if the values themselves show it.
"""

from pathlib import Path

import numpy as np

from isorobust.data.formats.shape import Shape, spread_rows, without_missing_returns

# KITTI has x, y, z and reflectance. nuScenes adds the laser's number, and others time or colour.
WIDTHS = (4, 5, 6, 7, 8)
# In metres or millimetres. Other bytes, read as floats, spread over all 76 orders of magnitude.
SMALLEST, LARGEST = 1e-20, 1e7


def read_sweep(path: Path) -> Shape:
    content = path.read_bytes()
    if content.startswith(b"CCB"):
        raise ValueError("it is a CloudCompare project: export the cloud as PLY or LAS")
    values = np.frombuffer(content, "<f4", len(content) // 4)
    tables = [values[: len(values) // width * width].reshape(-1, width) for width in WIDTHS]
    sweeps = [table for table in tables if len(table) and _is_sweep(spread_rows(table))]
    whole = [table for table in sweeps if table.nbytes == len(content)]
    if sweeps and not whole:
        raise ValueError(f"it is cut short, within a point of {sweeps[0].shape[1]} values")
    if len(whole) != 1:
        raise ValueError(
            "its values do not show it to be a lidar sweep, whose rows are x, y, z, intensity and "
            "up to four more in float32. If it is a cloud, save it as .npy with one point per row"
        )
    return without_missing_returns(Shape(whole[0][:, :3].astype(np.float64), up_axis="z"))


def _is_sweep(rows: np.ndarray) -> bool:
    """At a wrong width, coordinates stray into the further columns and make them look alike."""
    rows = rows[~np.isnan(rows).any(axis=1)]
    coordinates, further = rows[:, :3], rows[:, 3:].T
    sizes = np.abs(coordinates[coordinates != 0])
    if not len(sizes) or sizes.max() > LARGEST or np.mean(sizes < SMALLEST) > 0.01:
        return False
    return all(column.min() >= 0 and _traits(column) - _traits(coordinates) for column in further)


def _traits(values: np.ndarray) -> set[str]:
    holds = {"unsigned": values >= 0, "fraction": values <= 1, "whole": values == values.round()}
    return {trait for trait, where in holds.items() if where.all()}

"""PCD and NPY."""

import io
import re
from pathlib import Path

import numpy as np


def read_pcd(path: Path) -> np.ndarray:
    """Without the NaN points that stand, in this format, for pixels with no return."""
    from pypcd4 import PointCloud

    # The versions differ only in optional header lines, and pypcd4 accepts just the last.
    content = re.sub(rb"VERSION[ \t]+\S+", b"VERSION .7", path.read_bytes(), count=1)
    if not (encoding := re.search(rb"^DATA (\w+)", content, re.MULTILINE)):
        raise ValueError("it has no PCD header, which ends in a DATA line")
    if encoding[1] == b"ascii":  # pypcd4 takes exactly one space between values.
        content = b"\n".join(b" ".join(line.split()) for line in content.splitlines())
    cloud = PointCloud.from_fileobj(io.BufferedReader(io.BytesIO(content)))
    points = np.column_stack([cloud.pc_data[axis] for axis in "xyz"])
    if len(points) != cloud.points:
        raise ValueError(f"its header announces {cloud.points} points, and it holds {len(points)}")
    missing = np.isnan(points)
    return points[~missing.any(axis=1)] if missing.any() else points


def read_npy(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
    if array.dtype.names:
        fields = {name.lower(): name for name in array.dtype.names}
        if not fields.keys() >= set("xyz"):
            raise ValueError(f"its fields {array.dtype.names} do not include x, y and z")
        return np.column_stack([array[fields[axis]] for axis in "xyz"])
    if array.ndim == 2 and len(array) in (3, 6) and array.shape[1] > 16:
        raise ValueError(f"its shape {array.shape} looks transposed: save one point per row")
    if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind not in "fiu":
        raise ValueError(
            f"it holds {array.dtype} values of shape {array.shape}, not (N, 3) numbers"
        )
    return array[:, :3]

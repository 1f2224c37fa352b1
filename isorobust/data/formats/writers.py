"""PLY, OBJ and OFF as text, with enough digits to read back the same doubles."""

from typing import TextIO

import numpy as np

from isorobust.data.formats.shape import Shape

VECTOR = "%.17g %.17g %.17g"


def write_ply(file: TextIO, shape: Shape) -> None:
    names = "x y z" if shape.normals is None else "x y z nx ny nz"
    file.write(f"ply\nformat ascii 1.0\nelement vertex {len(shape.vertices)}\n")
    file.writelines(f"property double {name}\n" for name in names.split())
    if shape.faces is not None:
        file.write(f"element face {len(shape.faces)}\nproperty list uchar int vertex_indices\n")
    file.write("end_header\n")
    _write_rows(file, shape)


def write_off(file: TextIO, shape: Shape) -> None:
    keyword = "OFF" if shape.normals is None else "NOFF"
    face_count = 0 if shape.faces is None else len(shape.faces)
    file.write(f"{keyword}\n{len(shape.vertices)} {face_count} 0\n")
    _write_rows(file, shape)


def write_obj(file: TextIO, shape: Shape) -> None:
    np.savetxt(file, shape.vertices, f"v {VECTOR}")
    if shape.normals is not None:
        np.savetxt(file, shape.normals, f"vn {VECTOR}")
    if shape.faces is not None and shape.normals is not None:
        np.savetxt(file, np.repeat(shape.faces + 1, 2, axis=1), "f %d//%d %d//%d %d//%d")
    elif shape.faces is not None:
        np.savetxt(file, shape.faces + 1, "f %d %d %d")


def _write_rows(file: TextIO, shape: Shape) -> None:
    vectors = [shape.vertices] if shape.normals is None else [shape.vertices, shape.normals]
    np.savetxt(file, np.hstack(vectors), "%.17g")
    if shape.faces is not None:
        np.savetxt(file, shape.faces, "3 %d %d %d")


WRITERS = {".ply": write_ply, ".obj": write_obj, ".off": write_off}

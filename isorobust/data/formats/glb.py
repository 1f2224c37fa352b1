"""GLB, the binary form of glTF 2: every mesh where the default scene puts it, as one shape."""

from pathlib import Path

import numpy as np

from isorobust.data.formats.glb_data import Container, Json
from isorobust.data.formats.polygons import fans, strip_triangles
from isorobust.data.formats.shape import Shape, check_indices, normalized

# The modes of a primitive. Those between the first two are lines.
POINTS, TRIANGLES, STRIP, FAN = 0, 4, 5, 6


def read_glb(path: Path) -> Shape:
    file = Container(path.read_bytes())
    matrices = _scene_matrices(file)
    parts = []
    for index, matrix in matrices.items():
        node = file.item("nodes", index)
        if "EXT_mesh_gpu_instancing" in node.get("extensions", {}):
            raise ValueError("it uses GPU instances: export it without")
        mesh: Json = file.item("meshes", node["mesh"]) if "mesh" in node else {"primitives": []}
        for primitive in mesh["primitives"]:
            file.count_rows(0)  # Even a primitive that is passed over takes time.
            is_line = POINTS < primitive.get("mode", TRIANGLES) < TRIANGLES
            if is_line or "POSITION" not in primitive["attributes"]:
                continue
            # A skinned mesh follows its joints, and not its own node.
            blend = None
            if "skin" in node and "JOINTS_0" in primitive["attributes"]:
                skin = file.item("skins", node["skin"])
                blend = _skin_matrices(file, skin, primitive["attributes"], matrices)
            cloud = _cloud(file, primitive, node.get("weights") or mesh.get("weights") or [])
            cloud = _moved(cloud, matrix if blend is None else blend)
            parts.append(_connected(file, primitive, cloud, np.linalg.det(matrix) < 0))
    return _joined(parts)


def _scene_matrices(file: Container) -> dict[int, np.ndarray]:
    """The nodes of the default scene, in order, each with its matrix `(4, 4)` to the world."""
    if file.description.get("scenes"):
        roots = file.item("scenes", file.description.get("scene", 0)).get("nodes", [])
    else:
        nodes = file.description.get("nodes", [])
        children = {child for node in nodes for child in node.get("children", [])}
        roots = [index for index in range(len(nodes)) if index not in children]
    matrices: dict[int, np.ndarray] = {}
    pending = [(index, np.eye(4)) for index in reversed(roots)]
    while pending:
        index, parent = pending.pop()
        if index in matrices:
            raise ValueError(f"its nodes do not form a tree: node {index} is reached twice")
        node = file.item("nodes", index)
        matrices[index] = parent @ _local_matrix(node)
        pending += [(child, matrices[index]) for child in reversed(node.get("children", []))]
    return matrices


def _local_matrix(node: Json) -> np.ndarray:
    from scipy.spatial.transform import Rotation

    if "matrix" in node:
        return np.reshape(node["matrix"], (4, 4)).T
    matrix = np.eye(4)
    rotation = Rotation.from_quat(node.get("rotation", (0, 0, 0, 1))).as_matrix()
    matrix[:3, :3] = rotation * node.get("scale", 1)
    matrix[:3, 3] = node.get("translation", 0)
    return matrix


def _morphed(file: Container, primitive: Json, name: str, weights: list[float]) -> np.ndarray:
    """An attribute `(N, 3)` under the default weights of its morph targets."""
    values = file.array(primitive["attributes"][name], "VEC3").astype(np.float64)
    for weight, target in zip(weights, primitive.get("targets", []), strict=False):
        if weight and name in target:
            values += weight * file.array(target[name], "VEC3")
    return values


def _skin_matrices(
    file: Container, skin: Json, attributes: Json, matrices: dict[int, np.ndarray]
) -> np.ndarray:
    """For each vertex `(N, 4, 4)`, the blend of its joints' matrices."""
    if not matrices.keys() >= set(skin["joints"]):
        raise ValueError("a skin has a joint that is not in the scene")
    joints = np.array([matrices[joint] for joint in skin["joints"]])
    if "inverseBindMatrices" in skin:
        binds = file.array(skin["inverseBindMatrices"], "MAT4").reshape(-1, 4, 4)
        joints = joints @ binds[: len(joints)].mT
    blend = np.zeros((1, 4, 4))
    for name in (name for name in attributes if name.startswith("JOINTS_")):
        indices = file.array(attributes[name], "VEC4")
        weights = file.array(attributes[name.replace("JOINTS", "WEIGHTS")], "VEC4")
        for index, weight in zip(indices.T, weights.T, strict=True):
            blend = blend + weight[:, None, None] * joints[index]
    return blend


def _cloud(file: Container, primitive: Json, weights: list[float]) -> Shape:
    attributes = primitive["attributes"]
    if not file.item("accessors", attributes["POSITION"]).keys() & {"bufferView", "sparse"}:
        raise ValueError("a mesh has no data for its positions")
    vertices = _morphed(file, primitive, "POSITION", weights)
    normals = _morphed(file, primitive, "NORMAL", weights) if "NORMAL" in attributes else None
    if normals is not None and len(normals) != len(vertices):
        raise ValueError(f"a mesh has {len(normals)} normals for {len(vertices)} vertices")
    return Shape(vertices, normals=normals)


def _connected(file: Container, primitive: Json, cloud: Shape, is_mirrored: bool) -> Shape:
    """The primitive's triangles over its vertices, or just the points that it draws."""
    vertices, normals, mode = cloud.vertices, cloud.normals, primitive.get("mode", TRIANGLES)
    corners = np.arange(len(vertices))
    if "indices" in primitive:
        corners = file.array(primitive["indices"], "SCALAR").ravel().astype(np.int64)
        check_indices(corners, len(vertices))
    if mode == POINTS:
        return Shape(vertices[corners], None, None if normals is None else normals[corners])
    if mode == STRIP:
        faces = strip_triangles(corners)
    elif mode == FAN:
        faces = fans(corners, np.array([len(corners)]))[0]
    elif len(corners) % 3:
        raise ValueError(f"a mesh has {len(corners)} corners, which make no whole triangles")
    else:
        faces = corners.reshape(-1, 3)
    return Shape(vertices, faces[:, ::-1] if is_mirrored else faces, normals)


def _moved(cloud: Shape, matrix: np.ndarray) -> Shape:
    """Under one matrix `(4, 4)`, or one for each vertex."""
    linear, normals = matrix[..., :3, :3], cloud.normals
    if normals is not None:
        normals = normalized(np.vecmat(normals, np.linalg.pinv(linear)))
    return Shape(np.matvec(linear, cloud.vertices) + matrix[..., :3, 3], normals=normals)


def _joined(parts: list[Shape]) -> Shape:
    if not parts:
        raise ValueError("its scene holds no points or triangles")
    faces, start = [], 0
    for part in parts:
        if part.faces is not None:
            faces.append(part.faces + start)
        start += len(part.vertices)
    normals = [part.normals for part in parts if part.normals is not None]
    return Shape(
        np.concatenate([part.vertices for part in parts]),
        np.concatenate(faces) if faces else None,
        np.concatenate(normals) if len(normals) == len(parts) else None,
        up_axis="y",
    )

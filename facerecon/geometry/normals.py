"""Surface normals."""

import torch
from torch import Tensor


def vertex_normals(vertices: Tensor, triangles: Tensor) -> Tensor:
    """(B, V, 3) vertices and (T, 3) anticlockwise triangles to (B, V, 3) area-weighted unit normals."""
    by_vertex = vertices.transpose(0, 1)
    corners = triangles.T.flatten().long()
    a, b, c = by_vertex.index_select(0, corners).unflatten(0, (3, -1))
    areas = torch.linalg.cross(b - a, c - a).repeat(3, 1, 1).flatten(1)
    summed = areas.new_zeros(len(by_vertex), areas.shape[1]).index_add(0, corners, areas)
    return torch.nn.functional.normalize(summed.unflatten(1, (-1, 3)), dim=-1, eps=1e-20).transpose(0, 1)


def vertex_facing(vertices: Tensor, triangles: Tensor, sight: Tensor) -> Tensor:
    """(V, 1) the cosine of each of (V, 3) vertices' slant from a (1, 3) line of sight in their frame."""
    return -vertex_normals(vertices[None], triangles)[0] @ torch.nn.functional.normalize(sight).T

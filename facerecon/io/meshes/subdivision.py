"""Catmull-Clark subdivision (Catmull and Clark 1978), as a matrix, so that it serves morph targets too."""

import numpy as np
from scipy import sparse

from facerecon.io.meshes.mesh import Mesh


def subdivide(mesh: Mesh) -> Mesh:
    """One quad for each corner of each polygon. The old vertices keep their indices."""
    stencil, quads = _refine(len(mesh.vertices), mesh.quads, mesh.corners, pin_border=False)
    uv_stencil, uv_quads = _refine(len(mesh.uvs), mesh.uv_quads, mesh.corners, pin_border=True)
    vertices, uvs = stencil @ mesh.vertices, uv_stencil @ mesh.uvs
    materials = mesh.quad_materials.repeat(mesh.corners.sum(1))
    return Mesh(vertices, quads, uvs, uv_quads, materials, mesh.materials, (*mesh.stencils, stencil))


def _refine(
    count: int, quads: np.ndarray, corners: np.ndarray, pin_border: bool
) -> tuple[sparse.csr_array, np.ndarray]:
    """The matrix from `count` points to the new ones, and the new quads.

    An open border becomes a cubic B-spline, or with `pin_border` stays where it is, as UV islands must.
    """
    sides = corners.sum(1)
    polygon, place = corners.nonzero()
    following = np.arange(len(place)) - place + (place + 1) % sides[polygon]
    start = quads[corners]
    end = start[following]
    keys, edge = np.unique(np.minimum(start, end) * count + np.maximum(start, end), return_inverse=True)
    ends, edge_of_end = np.stack(np.divmod(keys, count), 1).ravel(), np.arange(len(keys)).repeat(2)
    border = np.bincount(edge) != 2

    points = _diagonal(np.ones(count))
    centres = _mean(polygon, start, (len(quads), count))
    middles = _mean(edge_of_end, ends, (len(keys), count))
    beside = _mean(edge, polygon, (len(keys), len(quads))) @ centres
    on_edges = _where(border, middles, (middles + beside) / 2)

    valence = np.bincount(ends, minlength=count).clip(1)
    near_centres = _mean(start, polygon, (count, len(quads))) @ centres
    near_middles = _mean(ends, edge_of_end, (count, len(keys))) @ middles
    moved = _diagonal(1 / valence) @ (near_centres + 2 * near_middles + _diagonal(valence - 3))
    moved = _where(np.bincount(start, minlength=count) == 0, points, moved)
    rim, rim_edges = ends[border[edge_of_end]], edge_of_end[border[edge_of_end]]
    along_rim = points if pin_border else (points + _mean(rim, rim_edges, (count, len(keys))) @ middles) / 2
    moved = _where(np.bincount(rim, minlength=count) > 0, along_rim, moved)

    preceding = following.argsort()
    refined = np.stack([start, count + edge, count + len(keys) + polygon, count + edge[preceding]], 1)
    return sparse.csr_array(sparse.vstack([moved, on_edges, centres])), refined


def _mean(groups: np.ndarray, members: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """The matrix that averages each group's members, from (N,) indices of both."""
    return sparse.csr_array((1 / np.bincount(groups)[groups], (groups, members)), shape)


def _diagonal(values: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array(sparse.diags(values.astype(float)))


def _where(rows: np.ndarray, chosen: sparse.csr_array, others: sparse.csr_array) -> sparse.csr_array:
    return _diagonal(rows) @ chosen + _diagonal(~rows) @ others

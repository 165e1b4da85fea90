"""A polygon mesh with UVs and materials, in NumPy."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch

from facerecon.geometry.normals import vertex_normals

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Material:
    name: str
    roughness: float
    detailed: bool = False
    """Whether the normal map applies to it."""


@dataclass(frozen=True)
class Textures:
    """The content of PNG files that all materials of a mesh share."""

    colour: bytes
    """sRGB albedo."""
    normals: bytes | None = None
    """A tangent-space normal map, as in glTF."""


@dataclass(frozen=True)
class Morphs:
    """K named shapes that add up on a mesh."""

    names: tuple[str, ...]
    offsets: np.ndarray
    """(K, V, 3) metres, model frame, of the vertices before any subdivision."""
    weights: np.ndarray
    """(K,) those that a file opens with."""


@dataclass(frozen=True)
class Mesh:
    """Polygons are anticlockwise from outside. A triangle is a quad that repeats its last corner."""

    vertices: np.ndarray
    """(V, 3) metres, model frame."""
    quads: np.ndarray
    """(Q, 4) vertex indices."""
    uvs: np.ndarray
    """(U, 2); (0, 0) is the texture's top left corner."""
    uv_quads: np.ndarray
    """(Q, 4) indices into `uvs`."""
    quad_materials: np.ndarray
    """(Q,) indices into `materials`."""
    materials: tuple[Material, ...]
    stencils: "tuple[csr_array, ...]" = ()
    """For each subdivision that made the mesh, the matrix from the vertices before it to those after."""

    def refine(self, values: np.ndarray) -> np.ndarray:
        """Values at the vertices before any subdivision to their (V, C) values at this mesh's."""
        for stencil in self.stencils:
            values = stencil @ values
        return values

    @cached_property
    def corners(self) -> np.ndarray:
        """(Q, 4) false where a triangle repeats its last corner."""
        real = np.ones(self.quads.shape, bool)
        real[:, 3] = self.quads[:, 3] != self.quads[:, 2]
        return real

    def triangulate(self, quads: np.ndarray) -> np.ndarray:
        """(Q, 4) values at the polygons' corners to (T, 3) values at the triangles'."""
        return quads[:, [[0, 1, 2], [0, 2, 3]]][self.corners[:, 2:]]

    @cached_property
    def triangle_materials(self) -> np.ndarray:
        """(T,) indices into `materials`."""
        return self.quad_materials.repeat(self.corners.sum(1) - 2)

    @cached_property
    def normals(self) -> np.ndarray:
        """(V, 3) unit normals, model frame."""
        return self.normals_at(self.vertices)

    def normals_at(self, vertices: np.ndarray) -> np.ndarray:
        """`normals`, were the mesh moved to these (V, 3) vertices."""
        return vertex_normals(torch.from_numpy(vertices)[None], self._triangles)[0].numpy()

    @cached_property
    def _triangles(self) -> torch.Tensor:
        return torch.from_numpy(self.triangulate(self.quads))

    def split_seams(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mesh with one UV a vertex: its V vertices in order, then copies of those on UV seams.

        Returns (N,) indices into `vertices`, (N, 2) UVs and (T, 3) indices into both.
        """
        first = np.zeros(len(self.vertices), np.int64)
        first[self.quads] = self.uv_quads
        on_seam = first[self.quads] != self.uv_quads
        pairs = np.stack([self.quads[on_seam], self.uv_quads[on_seam]], 1)
        copies, copy_of_corner = np.unique(pairs, axis=0, return_inverse=True)
        quads = self.quads.copy()
        quads[on_seam] = len(first) + copy_of_corner.ravel()
        sources = np.r_[np.arange(len(first)), copies[:, 0]]
        return sources, self.uvs[np.r_[first, copies[:, 1]]], self.triangulate(quads)


def tangents(vertices: np.ndarray, normals: np.ndarray, uvs: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """(N, 4) as in glTF: unit vectors along u, and the sign that turns `normal x tangent` up the texture."""
    edges, steps = (values[triangles[:, 1:]] - values[triangles[:, :1]] for values in (vertices, uvs))
    handedness = -np.sign(np.linalg.det(steps))[:, None]
    along = edges[:, 1] * steps[:, 0, 1:] - edges[:, 0] * steps[:, 1, 1:]
    sums = np.zeros((len(vertices), 4))
    np.add.at(sums, triangles, (np.c_[along, np.ones(len(along))] * handedness)[:, None])
    # The nudge gives a direction to vertices whose UVs have no area.
    across = np.cross(np.cross(normals, sums[:, :3] + (1e-30, 2e-30, 3e-30)), normals)
    return np.c_[across / np.linalg.norm(across, axis=1, keepdims=True), np.where(sums[:, 3] < 0, -1, 1)]


def flip_v(uvs: np.ndarray) -> np.ndarray:
    """(N, 2) UVs from v down to v up, and back."""
    return uvs * (1, -1) + (0, 1)

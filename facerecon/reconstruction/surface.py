"""A head as the mesh that is exported."""

import numpy as np

from facerecon.bfm.topology import PARTS, Topology
from facerecon.io.meshes.mesh import Material, Mesh

_MATERIALS = (Material("skin", 0.6, detailed=True), Material("eyes", 0.15), Material("teeth", 0.3))
_PART_MATERIALS = np.array([{"left_eye": 1, "right_eye": 1, "teeth": 2}.get(part, 0) for part in PARTS])


def head_mesh(topology: Topology, vertices: np.ndarray, levels: int = 0) -> Mesh:
    """(V, 3) vertices with the model's polygons, sorted by part, and subdivided `levels` times."""
    parts, order = topology.quad_parts.cpu().sort(stable=True)
    quads, uv_quads = (indices.cpu()[order].numpy() for indices in (topology.quads, topology.uv_quads))
    uvs = topology.uvs.cpu().double().numpy()
    mesh = Mesh(vertices.astype(float), quads, uvs, uv_quads, _PART_MATERIALS[parts.numpy()], _MATERIALS)
    for _ in range(levels):
        from facerecon.io.meshes.subdivision import subdivide  # SciPy is slow to import.

        mesh = subdivide(mesh)
    return mesh

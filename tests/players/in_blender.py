"""Imports a GLB into Blender, and writes its shape keys' names and its vertices at each second as JSON.

    blender --background --factory-startup --python in_blender.py -- FILE.glb OUT.json [PICTURES]

With a folder for PICTURES, it also renders each second through the file's camera.
"""

import json
import sys

import bpy
import numpy as np

source, out, *pictures = sys.argv[sys.argv.index("--") + 1 :]
vars(np).setdefault("bool", bool)  # Debian 12 pairs Blender 3.4 with a NumPy that has dropped this name.
bpy.ops.wm.read_factory_settings(use_empty=True)
bpy.ops.import_scene.gltf(filepath=source)
scene, head = bpy.context.scene, bpy.data.objects["head"]

scene.camera = next(thing for thing in scene.objects if thing.type == "CAMERA")
scene.world = bpy.data.worlds.new("white")
scene.world.color = (1, 1, 1)
scene.view_settings.view_transform = "Standard"
scene.render.engine, scene.cycles.samples, scene.cycles.use_denoising = "CYCLES", 16, False
scene.render.resolution_x = scene.render.resolution_y = 320

frames = []
for second in range(round(head.animation_data.action.frame_range[1] / scene.render.fps) + 1):
    scene.frame_set(second * scene.render.fps)
    posed = head.evaluated_get(bpy.context.evaluated_depsgraph_get())
    frames.append([(x, z, -y) for x, y, z in (posed.matrix_world @ v.co for v in posed.data.vertices)])
    for folder in pictures:
        scene.render.filepath = f"{folder}/{second}.png"
        bpy.ops.render.render(write_still=True)
with open(out, "w") as file:
    json.dump({"names": head.data.shape_keys.key_blocks.keys()[1:], "frames": frames}, file)

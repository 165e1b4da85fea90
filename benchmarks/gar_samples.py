"""GAR's uncurated samples: how well they follow their meshes, and their Fréchet distance from photos.

    python benchmarks/gar_samples.py CACHE [--count N] [--frechet] [--sheet FILE]

CACHE holds the fitted photos of a training run. `--frechet` needs what frechet.py does.
FACERECON_GAR names other weights to score.
"""

import argparse
import json
from pathlib import Path

import torch
from frechet import frechet_distance, vit_features
from torch import Tensor
from torch.nn import functional as F

from facerecon.bfm import FaceParams, MorphableModel, load_model
from facerecon.devices import resolve_device
from facerecon.fitting.face_mesh import face_mesh_embedding
from facerecon.geometry.view import WIDE_EXTENT, head_affines
from facerecon.io.photos import read_photo
from facerecon.io.pictures import to_image
from facerecon.perception.faces import find_faces
from facerecon.reconstruction.drawing import turned
from facerecon.renderers.gar import Look
from facerecon.renderers.gar.generator import BACKGROUND
from facerecon.renderers.mesh import render_mesh
from facerecon.training.fitted import FittedPhotos
from facerecon.training.recipe import Setup
from facerecon.training.trainer_files import save_sheet
from facerecon.training.views import plain_layers

SIZE = 256
EYE_CORNERS = 36, 45


def sample(head: MorphableModel, params: FaceParams, seed: int) -> Tensor:
    picture = Look.sample(seed, head.device).draw(head, params).clamp(0, 1)
    return F.adaptive_avg_pool2d(picture, SIZE)


def following(head: MorphableModel, faces: list[FaceParams], yaw: float) -> dict[str, float]:
    """MediaPipe's landmarks against the mesh's, and under two codes, in % of the outer eye span."""
    points, errors, shifts = face_mesh_embedding(head).points, [], []
    for index, face in enumerate(faces):
        params = turned(face, yaw if index % 2 else -yaw)
        pictures = [read_photo(to_image(sample(head, params, 2 * index + n)[0])) for n in range(2)]
        if all(found := find_faces(pictures, head.device)):
            first, second = (sightings[0].landmarks[:468, :2] for sightings in found)
            camera, vertices = (
                params.camera.cropped(head_affines(params.camera, SIZE, WIDE_EXTENT)),
                head(params),
            )
            span = torch.dist(*head.landmarks().on(vertices)[0, EYE_CORNERS, :]) * SIZE / WIDE_EXTENT / 100
            own = camera.project(points.combine(torch.cat([params.shape, params.expression], 1)))
            errors.append((first - own[0, :468]).norm(dim=1).mean() / span)
            shifts.append((first - second).norm(dim=1).mean() / span)
    return {"found": len(errors), "from the mesh": _mean(errors), "between codes": _mean(shifts)}


def frechet(head: MorphableModel, photos: FittedPhotos, order: Tensor) -> dict[str, float]:
    """From one half of the photos to the other half, and to what each renderer draws on that half's fits."""

    def real(who: Tensor) -> Tensor:
        return plain_layers(photos, who)[:, :3]

    def gar(who: Tensor) -> Tensor:
        return torch.cat([sample(head, photos.params[row], row) for row in who.tolist()])

    def raster(who: Tensor) -> Tensor:
        params = photos.params[who]
        camera = params.camera.cropped(head_affines(params.camera, 2 * SIZE, WIDE_EXTENT))
        return F.avg_pool2d(
            render_mesh(head, params, (2 * SIZE, 2 * SIZE), camera=camera).over(BACKGROUND), 2
        )

    def features(draw, rows: Tensor) -> Tensor:
        pictures = ((draw(who) - BACKGROUND) * photos.inside[who] + BACKGROUND for who in rows.split(8))
        return torch.cat([*map(vit_features, pictures)])

    one, other = order.chunk(2)
    reference = features(real, one)
    return {draw.__name__: frechet_distance(reference, features(draw, other)) for draw in (real, gar, raster)}


def _mean(values: list[Tensor]) -> float:
    return round(torch.stack(values).mean().item(), 3) if values else float("nan")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cache", type=Path, metavar="CACHE")
    parser.add_argument("--count", type=int, default=40, help="meshes at each yaw")
    parser.add_argument("--frechet", type=int, nargs="?", const=400, metavar="N", help="pictures in each set")
    parser.add_argument("--sheet", type=Path, help="seeds 0 to 23")
    parser.add_argument("--device")
    args = parser.parse_args()
    head = load_model("builtin", resolve_device(args.device))
    photos = FittedPhotos.load(Setup(head.device, args.cache), SIZE, args.cache)
    torch.manual_seed(0)
    order = (photos.chances * ~photos.glasses).multinomial(max(2 * (args.frechet or 0), args.count, 24))
    order = order[torch.randperm(len(order))]
    faces = photos.params[order].unbind()
    if args.sheet:
        yaws = [-45, -30, -15, 0, 0, 15, 30, 45]
        pictures = [sample(head, turned(faces[seed], yaws[seed % 8]), seed) for seed in range(24)]
        save_sheet(args.sheet, torch.cat(pictures).unflatten(0, (3, 8)))
    scores = {f"landmarks at {yaw}": following(head, faces[: args.count], yaw) for yaw in (0, 25, 45)}
    if args.frechet:
        scores["frechet"] = frechet(head, photos, order)
    print(json.dumps(scores))


if __name__ == "__main__":
    main()

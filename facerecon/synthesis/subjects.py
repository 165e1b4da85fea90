"""One face of one picture, with the head that was fitted to it: what every method starts from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from facerecon.bfm import FaceParams, MorphableModel, load_model
from facerecon.errors import NoFaceError
from facerecon.fitting.fitter import FitOptions, fit
from facerecon.geometry.normals import vertex_facing
from facerecon.io.photos import Photo, PhotoSource, read_photo
from facerecon.perception.faces import numbered_face
from facerecon.perception.landmarks import Sighting
from facerecon.synthesis.matting import Skin, find_skin
from facerecon.synthesis.windows import Window

_CHEEKS = [50, 101, 205, 280, 330, 425]
_ACROSS_EYES = (246, 155), (466, 382)


@dataclass(frozen=True)
class Steadied:
    """What a video's frame takes from the frames before it, in place of its own."""

    probes: Tensor
    skin: Skin | None


@dataclass(frozen=True, eq=False)
class Subject:
    """A photo or a video's frame. What is worked out from it is kept, so one source can serve many frames."""

    photo: Photo
    sighting: Sighting
    model: MorphableModel
    params: FaceParams
    """A batch of one."""
    steadied: Steadied | None = None
    """Given for a frame of a video that is being redrawn."""

    @cached_property
    def skin(self) -> Skin:
        if self.steadied and self.steadied.skin:
            return self.steadied.skin
        return find_skin(self.photo, self.sighting, self.params.camera)

    @cached_property
    def probes(self) -> Tensor:
        """(2, 3) sRGB, for the exposure: cheeks, and the brightest quarter of a line across each eye."""
        if self.steadied:
            return self.steadied.probes
        marks = self.sighting.landmarks
        window = Window.around(self.photo, marks, 700 / self.resolution)
        along = torch.linspace(0.1, 0.9, 16, device=marks.device)[:, None]
        lines = torch.cat([marks[outer].lerp(marks[inner], along) for outer, inner in _ACROSS_EYES])
        cheeks, eyes = (window.read(places[None])[0, :, 0].T for places in (marks[_CHEEKS], lines))
        return torch.stack([cheeks.mean(0), eyes[eyes.sum(1).topk(8).indices].mean(0)])

    @cached_property
    def vertices(self) -> Tensor:
        """(V, 3) metres, model frame."""
        return self.model(self.params)[0]

    @cached_property
    def facing(self) -> Tensor:
        """(V, 1) the cosine of each vertex's slant from the camera."""
        camera = self.params.camera
        return vertex_facing(self.vertices, self.model.topology.triangles, camera.t @ camera.R[0])

    @cached_property
    def best_facing(self) -> Tensor:
        """(V, 1) `facing`, of each vertex or its twin on the other side."""
        return self.facing.maximum(self.facing[self.model.topology.mirror])

    @cached_property
    def yaw(self) -> float:
        """Degrees, as seen from the camera. Positive hides the subject's left, whichever way is up."""
        x, _, z = (self.params.camera.t @ self.params.camera.R[0])[0]
        return float(torch.atan2(x, -z).rad2deg())

    @cached_property
    def resolution(self) -> float:
        """Pixels per metre, at the face."""
        return float(self.params.focal / (self.params.translation[0, 2] - 0.05))


def find_subjects(
    pictures: Sequence[tuple[str, PhotoSource, int | None]], device: torch.device
) -> list[Subject]:
    """Each picture comes with its role, for messages, and its face's number from the left or None."""
    photos = [read_photo(picture) for _, picture, _ in pictures]
    faces = [_pick(p, role, number, device) for p, (role, _, number) in zip(photos, pictures, strict=True)]
    model = load_model("builtin", device)
    rows = fit(model, photos, faces, FitOptions()).unbind()
    return [Subject(photo, face, model, row) for photo, face, row in zip(photos, faces, rows, strict=True)]


def _pick(photo: Photo, role: str, number: int | None, device: torch.device) -> Sighting:
    face = numbered_face(photo, number, role, device)
    if face is None:
        raise NoFaceError(f"{photo.name}: no face was found in the {role}")
    return face

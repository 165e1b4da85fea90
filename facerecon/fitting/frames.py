"""Pose and expression in the frames of a video, for a person whose shape and lens are known."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from facerecon.bfm.model import LinearSpace, MorphableModel
from facerecon.bfm.params import FaceParams
from facerecon.fitting.constraints import constrain
from facerecon.fitting.eyelids import closed_eyes
from facerecon.fitting.face_mesh import face_mesh_embedding, reliability
from facerecon.fitting.fitter import Weights
from facerecon.fitting.landmarks import LandmarkEnergy
from facerecon.fitting.lips import lip_gap
from facerecon.fitting.plausibility import plausibility
from facerecon.fitting.projection import PointBasis, vertex_basis
from facerecon.fitting.regressed import FRONTAL, SIGMA
from facerecon.fitting.solver import Energy, solve
from facerecon.fitting.texture.morphology import ramp
from facerecon.io.photos import Photo
from facerecon.perception.landmarks import Sighting

_STEPS = 2


@dataclass(frozen=True, eq=False)
class Evidence:
    """What the networks saw of a face in one frame."""

    sighting: Sighting
    regressed: FaceParams | None = None
    """The regressor's head, where the face is turned or MediaPipe doubts it."""


class FrameFitter:
    """Fits runs of frames as batches. Each run starts from the end of the last.

    Attributes:
        marks: MediaPipe's 478 landmarks on the person, as a function of the expression.
    """

    def __init__(self, model: MorphableModel, person: FaceParams, photo: Photo):
        """`person` is one row, fitted to `photo`, a frame of the video."""
        self.model, self.person, self._photo = model, person, replace(photo, focal=float(person.focal))
        self._shapeless, embedding = _shapeless(model), face_mesh_embedding(model)
        self._embedding = replace(embedding, points=self._shaped(embedding.points))
        self._ibug = self._shaped(vertex_basis(model).at(model.landmarks()))
        self._plausible = plausibility(self._shapeless, person.focal)
        points, count = self._embedding.points, len(embedding.sigma)
        self.marks = PointBasis(points.mean[:count], points.basis[:count])
        self._last: FaceParams | None = None
        self._correction = person.focal.new_zeros(1, 6)

    def __call__(self, frames: Sequence[Evidence], fresh: bool) -> FaceParams:
        """A row for each frame. A `fresh` run does not continue the last."""
        sightings, photos = [frame.sighting for frame in frames], [self._photo] * len(frames)
        rough = self._embedding.start(self._shapeless, photos, sightings)
        start, energies = self._turned(frames, rough)
        if not energies and self._last is not None and not fresh:
            # The landmarks alone tell how the head has moved, and the last fit how they err.
            turn, shift = self._correction.chunk(2, 1)
            start = start.replace(
                expression=self._last.expression.expand(len(frames), -1),
                rotation=start.rotation + turn,
                translation=start.translation + shift,
            )
        near = start if energies else rough
        energies += [
            self._plausible,
            self._embedding.energy(sightings, near, Weights().face_mesh),
            lip_gap(self._ibug, sightings, near),
            *closed_eyes(self._shapeless, sightings, near),
        ]
        state, freedom = constrain(self._shapeless, start, photos, {}, same_person=False)
        steps = _STEPS * (3 if fresh else 1)
        fitted = solve(state, energies, freedom.first(state.layout.geometry_width), steps).params
        self._last = fitted[-1]
        changes = [fitted.rotation - rough.rotation, fitted.translation - rough.translation]
        self._correction = torch.cat(changes, 1)[-1:] * (frames[-1].regressed is None)
        person = self.person[[0] * len(frames)]
        return person.replace(
            expression=fitted.expression, rotation=fitted.rotation, translation=fitted.translation
        )

    def _turned(self, frames: Sequence[Evidence], rough: FaceParams) -> tuple[FaceParams, list[Energy]]:
        """The start with the regressor's poses in it, and the energy of its points. That fades in."""
        rows = [row for row, frame in enumerate(frames) if frame.regressed is not None]
        if not rows:
            return rough, []
        heads = FaceParams.cat([frame.regressed for frame in frames if frame.regressed is not None])
        rotation, place = rough.rotation.clone(), rough.translation.clone()
        rotation[rows], place[rows] = heads.rotation, heads.translation
        place[rows, 2] *= self.person.focal / heads.focal
        start, camera = rough.replace(rotation=rotation, translation=place), heads.camera
        doubt = place.new_tensor([1 - frames[row].sighting.score for row in rows])
        need = ramp(camera.facing, FRONTAL, FRONTAL - 0.08).maximum(ramp(doubt, 0.1, 0.3))
        seen, precision = place.new_zeros(len(frames), *self._ibug.mean[:, :2].shape), 0 * start.focal
        seen[rows] = camera.project(self.model.landmarks().on(self.model(heads)))
        precision[rows] = need * (1.2 - reliability(camera)) * camera.t[:, 2] / heads.focal / SIGMA
        whitening = precision[:, None, None, None] * torch.eye(2, device=place.device)
        return start, [LandmarkEnergy(self._ibug, seen, whitening)]

    def _shaped(self, points: PointBasis) -> PointBasis:
        shape, expression = points.basis.split([len(self.model.shape), len(self.model.expression)], -1)
        return PointBasis(points.mean + shape @ self.person.shape[0], expression.contiguous())


@functools.cache
def _shapeless(model: MorphableModel) -> MorphableModel:
    """The model without shape coefficients, so that the solver's system is under half as wide."""
    shape = LinearSpace(model.shape.mean, model.shape.basis[:0])
    return MorphableModel(
        model.name, model.topology, shape, model.expression, model.albedo, model.expression_names, {}
    )

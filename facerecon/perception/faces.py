"""Finding the faces in photos, with their landmarks."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral

import torch

from facerecon.devices import Device, resolve_device
from facerecon.errors import OptionError
from facerecon.io.photos import Photo
from facerecon.perception.crop import crop_photos, face_affines
from facerecon.perception.detector import Detection, whole_view
from facerecon.perception.landmarks import Sighting, locate_landmarks
from facerecon.perception.masks import person_mask
from facerecon.perception.search import (
    SMALLEST_FACE,
    detect_obvious,
    is_upright,
    merit,
    propose,
    reach,
    verify,
)

__all__ = ["Sighting", "find_faces", "numbered_face"]

# The evidence that a face needs. The detectors' score counts in full, and the rest adds up to these shares.
# The landmark network's consent is worth little: it rejects half of all profiles, and accepts blobs.
_NEEDED = 0.96
_UPRIGHT, _LARGE, _PERSON, _CONSENT = 0.11, 0.1, 0.15, 0.05


def find_faces(
    photos: Sequence[Photo], device: Device = None, all_faces: bool = False, careful: bool = False
) -> list[list[Sighting]]:
    """Each photo's faces, largest first; without `all_faces`, the largest alone. The list may be empty.

    An ordinary portrait takes one pass of a detector and one of the landmark network. `careful` crops
    each face again about its landmarks, and averages over that crop and its mirror image.
    """
    device = resolve_device(device)
    found: list[list[Sighting]] = [[] for _ in photos]
    obvious = {index: face for index, face in enumerate(detect_obvious(photos, device)) if face}
    squares = [face.reframed(1.09, up=0.06) for face in obvious.values()]  # Where the landmarks will lie.
    sightings = locate_landmarks([photos[index] for index in obvious], squares, device)
    for index, face in zip(obvious, sightings, strict=True):
        if face.score > 0.5:
            found[index].append(face)
    pending, level = [index for index, faces in enumerate(found) if all_faces or not faces], 0
    while pending:
        _search([photos[index] for index in pending], [found[index] for index in pending], level, device)
        wanted = {i: max((f.side for f in found[i] if not all_faces), default=0) for i in pending}
        pending = [i for i in pending if reach(photos[i], level) > max(wanted[i], SMALLEST_FACE)]
        level += 1
    found = [sorted(faces, key=lambda face: -face.side)[: None if all_faces else 1] for faces in found]
    flat = [face for faces in found for face in faces]
    if careful:
        owners = [photo for photo, faces in zip(photos, found, strict=True) for _ in faces]
        flat = _surer(locate_landmarks(owners, flat, device, mirrored=True), flat)
    moved = iter(_to_device(flat, device))
    return [[next(moved) for _ in faces] for faces in found]


def numbered_face(photo: Photo, number: int | None, role: str, device: torch.device) -> Sighting | None:
    """The face of that number from the left, or the largest, if there are any. `role` is for messages."""
    if number is not None and (not isinstance(number, Integral) or number < 1):
        raise OptionError(f"the {role}'s faces are counted from 1, so there is no face {number!r}")
    (faces,) = find_faces([photo], device, all_faces=number is not None, careful=True)
    if number is None or not faces:
        return next(iter(faces), None)
    if number > len(faces):
        raise OptionError(
            f"{photo.name}: the {role} shows {len(faces)} face(s), so there is no face {number}"
        )
    return sorted(faces, key=lambda face: face.centre[0])[number - 1]


def _search(photos: list[Photo], found: list[list[Sighting]], level: int, device: torch.device) -> None:
    """Add what this level of the search finds to each photo's list."""
    proposals = [
        (index, face)
        for index, faces in enumerate(propose(photos, level, device))
        for face in faces
        if not any(map(face.overlaps, found[index]))
    ]
    verified = verify([photos[index] for index, _ in proposals], [face for _, face in proposals], device)
    likely = [
        (index, face, evidence)
        for (index, _), face in zip(proposals, verified, strict=True)
        if (evidence := _evidence(photos[index], face)) + _PERSON + _CONSENT > _NEEDED
    ]
    likely.sort(key=lambda item: -merit(item[1]))
    owners, faces = [photos[index] for index, _, _ in likely], [face for _, face, _ in likely]
    doubtful = [at for at, (_, _, evidence) in enumerate(likely) if evidence <= _NEEDED]
    shares = _person_share([owners[at] for at in doubtful], [faces[at] for at in doubtful], device)
    person = dict(zip(doubtful, shares, strict=True))
    for at, sighting in enumerate(_sight(owners, faces, device)):
        index, _, evidence = likely[at]
        accepted = evidence + _PERSON * person.get(at, 1) + _CONSENT * sighting.score > _NEEDED
        legible = sighting.side > min(0.75 * SMALLEST_FACE, whole_view(photos[index]).side / 12)
        if accepted and legible and not any(map(sighting.overlaps, found[index])):
            found[index].append(sighting)


def _evidence(photo: Photo, face: Detection) -> float:
    """A photo has room for few large false faces and many small ones, so a large face needs less score."""
    share = face.side / whole_view(photo).side
    return face.score + _UPRIGHT * is_upright(face) + _LARGE * min(share / 0.4, 1)


def _person_share(photos: list[Photo], faces: list[Detection], device: torch.device) -> list[float]:
    """How much of the middle of each box the segmenter takes for a person."""
    if not faces:
        return []
    crops = crop_photos(photos, face_affines(faces, 256, 2.6), 256, device, extend=True)
    return person_mask(crops)[:, 0, 100:156, 100:156].mean((1, 2)).tolist()


def _sight(photos: list[Photo], faces: list[Detection], device: torch.device) -> list[Sighting]:
    """Landmarks of hard faces: the best of a loose crop, a tight one, and one about the better result."""
    tight = [face.reframed(0.82) for face in faces]
    best = _surer(locate_landmarks(photos, faces, device), locate_landmarks(photos, tight, device))
    return _surer(locate_landmarks(photos, best, device), best)


def _surer(preferred: list[Sighting], others: list[Sighting]) -> list[Sighting]:
    return [
        one if one.score > other.score - 0.1 else other for one, other in zip(preferred, others, strict=True)
    ]


def _to_device(faces: list[Sighting], device: torch.device) -> list[Sighting]:
    if not faces or device.type == "cpu":
        return faces
    landmarks = torch.stack([face.landmarks for face in faces]).to(device)
    depth = torch.stack([face.depth for face in faces]).to(device)
    return [replace(face, landmarks=landmarks[i], depth=depth[i]) for i, face in enumerate(faces)]

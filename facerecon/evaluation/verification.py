"""Whether two faces are one person's, by the cosine of FaceID-GAN's identity features."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from facerecon.devices import Device, ordinary_torch, resolve_device
from facerecon.errors import FaceReconError, NoFaceError, OptionError, PhotoError
from facerecon.io.photos import PHOTO_SUFFIXES, PhotoSource
from facerecon.synthesis.faceid_gan.drawing import aligned_face, identity_features
from facerecon.synthesis.subjects import find_subjects

SAME_PERSON = 0.6
"""One person's features have a cosine above this. See docs/repose.md."""
FALSE_ACCEPTS = (0.01, 0.001)
MAX_PHOTOS = 10_000
"""Their 50 million pairs take about 3 GB."""


def photo_features(photo: PhotoSource, device: Device = None) -> Tensor:
    """(F,) of unit length, for the main face."""
    with ordinary_torch(), torch.no_grad():
        (subject,) = find_subjects([("photo", photo, None)], resolve_device(device))
        return identity_features(subject, aligned_face(subject))[0]


def verify_pair(first: PhotoSource, second: PhotoSource, device: Device = None) -> dict[str, float | bool]:
    similarity = float(photo_features(first, device) @ photo_features(second, device))
    return {"similarity": similarity, "same_person": similarity > SAME_PERSON}


def verification_scores(same: Tensor, different: Tensor) -> dict[str, float]:
    """From the (M,) similarities of one person's pairs and the (N,) of two people's.

    Accuracy counts the two kinds equally, as LFW does, at the best threshold. A pair passes above that.
    """
    same, different = same.sort().values, different.sort().values
    thresholds = torch.cat([same, different])
    accepted, mistaken = (
        1 - torch.searchsorted(one, thresholds, right=True).double() / len(one) for one in (same, different)
    )
    accuracy, best = ((accepted + 1 - mistaken) / 2).max(0)
    scores = {"accuracy": float(accuracy), "threshold": float(thresholds[best])}
    for rate in FALSE_ACCEPTS:
        scores[f"true_accepts_at_{rate}"] = float(accepted[mistaken <= rate + 1e-12].max())
    return scores


def list_people(folder: Path) -> list[tuple[str, Path]]:
    """Each photo under the sub-folders, with its sub-folder's name. Hidden files are passed over."""
    if not folder.is_dir():
        raise OptionError(f"{folder}: is not a folder of people")
    paths = (path.relative_to(folder) for path in sorted(folder.glob("*/**/*")))
    photos = [
        (path.parts[0], folder / path)
        for path in paths
        if path.suffix.lower() in PHOTO_SUFFIXES and not any(part.startswith(".") for part in path.parts)
    ]
    if len(photos) > MAX_PHOTOS:
        raise OptionError(f"{folder}: holds {len(photos)} photos, and at most {MAX_PHOTOS} are compared")
    _check_pairs([person for person, _ in photos])
    return photos


def score_people(
    photos: Iterable[tuple[str, Path]], device: Device, report: Callable[[FaceReconError], None]
) -> dict[str, Any]:
    """`verification_scores` over all pairs. A photo with no face is reported, and listed as `missing`."""
    people, features, missing = [], [], []
    for person, path in photos:
        try:
            features.append(photo_features(path, device).cpu())
            people.append(person)
        except (PhotoError, NoFaceError) as error:
            report(error)
            missing.append(str(path))
    _check_pairs(people)
    labels, stacked = torch.tensor([people.index(person) for person in people]), torch.stack(features)
    similarities, alike = stacked @ stacked.T, labels[:, None] == labels
    same, different = similarities[alike.triu(1)], similarities[(~alike).triu(1)]
    counts = {"same_pairs": len(same), "different_pairs": len(different)}
    return verification_scores(same, different) | counts | {"missing": missing}


def _check_pairs(people: list[str]) -> None:
    if not 2 <= len(set(people)) < len(people):
        raise OptionError(
            "verification needs a sub-folder for each of two or more people, and two faces of one of them"
        )

"""`reenact` and `swap`: a source and a picture or video in, a picture or video out."""

import functools
import os
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any, Protocol, cast, runtime_checkable

import numpy as np
import torch
from PIL import Image

from facerecon.bfm import FaceParams
from facerecon.devices import Device, ordinary_torch, resolve_device
from facerecon.io.photos import Photo, PhotoSource, read_photo
from facerecon.io.video import Video, is_video
from facerecon.reconstruction.options import check_choice
from facerecon.reconstruction.tracking.tracker import Clip
from facerecon.synthesis.films import Draw, Film
from facerecon.synthesis.options import METHODS, SwapOptions
from facerecon.synthesis.pasting import Drawing, paste_back
from facerecon.synthesis.sources import Sources, find_views, listed, nearest_view
from facerecon.synthesis.subjects import Subject, find_subjects

MAX_FILM_SIDE = 1920
"""Pixels. A larger photo is reduced to this before a video drives it."""


class Method(Protocol):
    """What the package of each of `METHODS` offers."""

    def reenact(self, source: Subject, driver: Subject) -> Drawing:
        """In the source's photo."""

    def swap(self, source: Subject, target: Subject, options: SwapOptions) -> Drawing:
        """In the target's photo."""


@runtime_checkable
class ViewMethod(Method, Protocol):
    """A method that can draw from several views of the source. Any other gets the one nearest in pose."""

    def prune(self, sources: Sequence[Subject]) -> list[Subject]:
        """Those worth keeping, the first among them."""

    def reenact_views(self, sources: Sequence[Subject], driver: Subject) -> Drawing:
        """In the first source's photo."""

    def swap_views(self, sources: Sequence[Subject], target: Subject, options: SwapOptions) -> Drawing: ...


def load_method(name: str) -> Method:
    check_choice("method", name, METHODS)
    return cast(Method, import_module(f"facerecon.synthesis.{name}"))


def reenact(
    source: Sources,
    driver: PhotoSource,
    *,
    method: str = METHODS[0],
    source_face: int | None = None,
    driver_face: int | None = None,
    device: Device = None,
) -> Image.Image | Any:
    """The source picture with the driver's pose, expression and gaze. For people who have agreed to it.

    The source is a photo, a video, or a list of them that show one person. A driver that is a video gives
    a `Film` in place of an image; both have `save`.

    Args:
        source_face, driver_face: a face of a group, counted from 1 at the left. By default the largest.

    Raises:
        PhotoError, VideoError: a file cannot be read.
        NoFaceError: a picture holds no face.
        OptionError: there is no such face, or the head would turn too far.
    """
    if is_video(driver):
        source = [one if is_video(one) else _reduced(read_photo(one)) for one in listed(source)]
    return _transfer(load_method(method), None, (source, source_face), (driver, driver_face), device)


def swap(
    source: Sources,
    target: PhotoSource,
    *,
    method: str = METHODS[0],
    source_face: int | None = None,
    target_face: int | None = None,
    regions: str | Sequence[str] = (),
    amount: float = 1.0,
    relight: bool = False,
    device: Device = None,
) -> Image.Image | Any:
    """The target picture with the source's face and skin tone. For people who have agreed to it.

    It takes videos, picks faces and raises as `reenact` does. The method `fsgan` keeps the target's tone.

    Args:
        regions: swap only some of `brows`, `eyes`, `nose` and `lips`, in the target's skin tone.
        amount: from 0, the target's face, to 1, the source's.
        relight: shade the face as the target's light does.
    """
    options = SwapOptions((regions,) if isinstance(regions, str) else tuple(regions), amount, relight)
    return _transfer(load_method(method), options, (source, source_face), (target, target_face), device)


@ordinary_torch()
@torch.no_grad()
def _transfer(
    method: Method,
    options: SwapOptions | None,
    source: tuple[Sources, int | None],
    other: tuple[PhotoSource, int | None],
    device: Device,
) -> Image.Image | Film:
    """A swap, or without `options` a reenactment. Each input comes with its face's number."""
    device, role = resolve_device(device), "driver" if options is None else "target"
    (first, *more), (picture, number) = listed(source[0]), other
    if is_video(picture):
        video = Video(cast(os.PathLike[str], picture))
        prepare = functools.partial(_prepared, method, options, find_views(*source, device))
        return Film(video, functools.partial(Clip, video, device, number, role), prepare)
    if more or is_video(first):
        views = find_views(*source, device)
        (subject,) = find_subjects([(role, picture, number)], device)
    else:
        *views, subject = find_subjects([("source", first, source[1]), (role, picture, number)], device)
    draw, _ = _prepared(method, options, views, subject.params)
    return paste_back(draw(subject))


@ordinary_torch()
@torch.no_grad()
def _prepared(
    method: Method, options: SwapOptions | None, views: list[Subject], usual: FaceParams
) -> tuple[Draw, Photo | None]:
    """How to draw for heads near the `usual` pose, and the photo that a reenactment is drawn in."""
    if len(views) > 1 and isinstance(method, ViewMethod):
        kept = method.prune(views)
        if options is None:
            return functools.partial(method.reenact_views, kept), kept[0].photo
        return lambda target: method.swap_views(kept, target, options), None
    view = nearest_view(views, usual)  # One for a whole video, which would jump at a change.
    if options is None:
        return functools.partial(method.reenact, view), view.photo
    return lambda target: method.swap(view, target, options), None


def _reduced(photo: Photo) -> Photo:
    if max(photo.pixels.shape) <= MAX_FILM_SIDE:
        return photo
    image = Image.fromarray(photo.pixels)
    image.thumbnail((MAX_FILM_SIDE, MAX_FILM_SIDE), Image.Resampling.LANCZOS)
    focal = photo.focal and photo.focal * image.width / photo.pixels.shape[1]
    return replace(photo, pixels=np.asarray(image), focal=focal, rgba=None)

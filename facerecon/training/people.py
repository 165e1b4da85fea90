"""Several views of each person, for networks that learn from pairs."""

import io
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from facerecon.bfm import FaceParams, MorphableModel, load_model
from facerecon.errors import OptionError
from facerecon.geometry.rotations import angles_to_matrix, matrix_to_rotvec, rotvec_to_matrix
from facerecon.io.files import file_digest, write_files
from facerecon.io.photos import PHOTO_SUFFIXES
from facerecon.io.video import Video, is_video
from facerecon.renderers.gar.guides import draw_guides
from facerecon.renderers.gar.look import MAX_YAW
from facerecon.renderers.gar.weights import load_networks
from facerecon.training.fitted import FittedPhotos
from facerecon.training.recipe import Setup
from facerecon.training.synthetic.chance import Chance
from facerecon.training.views import Views, edited, plain_layers, random_views, seen_yaws

SIZE = 256
"""The side of the crops that are kept."""
MAX_STILLS = 100
"""Frames that are taken from one video."""


class Group(Protocol):
    """People whose views are all made in one way."""

    @property
    def chances(self) -> Tensor:
        """(P,) sampling weights."""

    def views(self, who: Tensor) -> Views:
        """A fresh view of each of (B,) people, at the size that the group has them."""


@dataclass(frozen=True)
class Photographed:
    """One person for each photo. About two views in five are the photo itself, and the rest are warps."""

    head: MorphableModel
    photos: FittedPhotos

    @property
    def chances(self) -> Tensor:
        return self.photos.chances

    def views(self, who: Tensor) -> Views:
        return random_views(self.head, self.photos, who, Chance(len(who), who.device).coin(0.5))


class Generated:
    """People whom GAR draws: a latent code and a photo's head, at any yaw, in other photos' expressions."""

    def __init__(self, head: MorphableModel, params: FaceParams):
        self.head, self.params, self.generator = head, params, load_networks(head.device).generator
        codes = torch.randn(
            len(params), self.generator.config.latent, generator=torch.Generator().manual_seed(0)
        )
        self.styles = self.generator.styles(codes.to(head.device))
        self.chances = torch.ones(len(params), device=head.device)
        # Most portraits smile, and a pair should often differ in that.
        self.lenders = 1 + 2.0 * (params.expression[:, head.expression_names.index("mouthSmileLeft")] < 0.2)

    def views(self, who: Tensor) -> Views:
        chance, own, size = Chance(len(who), who.device), self.params[who], self.generator.size
        yaw = torch.where(chance.coin(0.5), chance.uniform(-MAX_YAW, MAX_YAW), chance.normal(12))
        angles = torch.stack([yaw - seen_yaws(own), chance.normal(6), torch.zeros_like(yaw)], 1)
        params = own.replace(
            rotation=matrix_to_rotvec(rotvec_to_matrix(own.rotation) @ angles_to_matrix(angles)),
            expression=self.params.expression[chance.pick(self.lenders)],
        )
        params = edited(self.head, params, chance.coin(0))
        guides = draw_guides(self.head, params, size)
        with torch.autocast(who.device.type, torch.bfloat16, enabled=who.is_cuda):
            pictures = self.generator(self.styles[who], guides, self.generator.noise(len(who)))
        return Views(pictures.float().clamp(0, 1), torch.ones_like(guides[:, :1]), params)


class Filmed:
    """People of whom the user has several photos or a video. Each view is one of those, untouched."""

    def __init__(self, setup: Setup, folder: Path):
        albums, cache = _albums(folder, setup.folder / "frames"), setup.folder / f"people-{SIZE}"
        self.photos = FittedPhotos.load(replace(setup, photos=tuple(albums)), SIZE, cache)
        rows = {path.stem: row for row, path in enumerate(sorted(cache.glob("*.safetensors")))}
        owned = []
        for album in albums:
            paths = (path for path in album.rglob("*") if path.suffix.lower() in PHOTO_SUFFIXES)
            owned.append(sorted({rows[name] for name in map(file_digest, paths) if name in rows}))
            if len(owned[-1]) < 2:
                raise OptionError(f"{folder}: {album.name} shows fewer than two faces that are large enough")
        self.rows = torch.tensor([row for own in owned for row in own], device=setup.device)
        self.counts = torch.tensor([len(own) for own in owned], device=setup.device)
        self.chances = self.counts.sqrt()

    def views(self, who: Tensor) -> Views:
        back = Chance(len(who), who.device).index(1 << 30) % self.counts[who]
        rows = self.rows[self.counts.cumsum(0)[who] - 1 - back]
        pictures, known = plain_layers(self.photos, rows).split([3, 1], 1)
        return Views(pictures, known, self.photos.params[rows])


class People:
    """The people of all `groups`, numbered in that order. Each group is drawn equally often."""

    def __init__(self, head: MorphableModel, photos: FittedPhotos, groups: Sequence[Group]):
        self.head, self.photos, self.groups = head, photos, groups
        self._chances = [group.chances for group in groups]
        self.chances = torch.cat([chances / chances.sum() for chances in self._chances])
        """(P,) sampling weights, for `Chance.pick`."""

    def __len__(self) -> int:
        return len(self.chances)

    @staticmethod
    def load(setup: Setup, cache: str | Path | None = None, people: str | Path | None = None) -> "People":
        """The run's photos, as many of GAR's people, and the user's own.

        Args:
            cache: where the photos' fits are kept; by default in the run's folder.
            people: a folder with a sub-folder of photos, or a video, for each person.
        """
        head, filmed = load_model("builtin", setup.device), [Filmed(setup, Path(people))] if people else []
        alone = filmed and not setup.photos and cache is None
        photos = filmed[0].photos if alone else FittedPhotos.load(setup, SIZE, cache)
        return People(head, photos, [Photographed(head, photos), Generated(head, photos.params), *filmed])

    @torch.no_grad()
    def views(self, who: Tensor, size: int) -> Views:
        """A fresh view of each of (B,) people, in wide crops of `size`² pixels on grey.

        Every group draws B views, so that the host need not ask who belongs to which.
        """
        first, parts, group_of = 0, [], torch.zeros_like(who)
        for group, chances in zip(self.groups, self._chances, strict=True):
            parts.append(group.views((who - first).clamp(0, len(chances) - 1)))
            first += len(chances)
            group_of += who >= first
        rows = group_of * len(who) + torch.arange(len(who), device=who.device)
        views = joined(parts, size)
        return Views(views.pictures[rows], views.known[rows], views.params[rows])


def joined(parts: Sequence[Views], size: int) -> Views:
    """Batches of views, one after another, at `size`² pixels."""

    def sized(maps: Tensor) -> Tensor:
        return maps if maps.shape[-1] == size else F.interpolate(maps, size, mode="bilinear", antialias=True)

    return Views(
        torch.cat([sized(part.pictures) for part in parts]),
        torch.cat([sized(part.known) for part in parts]).gt(0.99).float(),
        FaceParams.cat([part.params for part in parts]),
    )


def _albums(folder: Path, frames: Path) -> list[Path]:
    """A folder of photos for each person."""
    if not folder.is_dir():
        raise OptionError(f"{folder}: is not a folder of people")
    paths = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
    albums = [
        path if path.is_dir() else _stills(path, frames) for path in paths if path.is_dir() or is_video(path)
    ]
    if not albums:
        raise OptionError(f"{folder}: holds no sub-folder of photos and no video, one for each person")
    return albums


def _stills(path: Path, frames: Path) -> Path:
    """A folder of at most `MAX_STILLS` frames, spread evenly over a video."""
    album = frames / file_digest(path) / path.name
    if not (album / "000.jpg").exists():  # That one is put there last.
        video, files = Video(path), {}
        stride = math.ceil((video.count or sum(1 for _ in video.frames(exact=False))) / MAX_STILLS)
        for index, frame in enumerate(itertools.islice(video, 0, stride * MAX_STILLS, stride)):
            buffer = io.BytesIO()
            Image.fromarray(frame.photo.pixels).save(buffer, "JPEG", quality=95)
            files[f"{index:03d}.jpg"] = buffer.getvalue()
        write_files(album, dict(reversed(files.items())))
    return album

from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter
from scipy import sparse
from scipy.sparse.linalg import spsolve

from facerecon.errors import ModelError, OptionError
from facerecon.reconstruction.drawing import turned
from facerecon.synthesis import fsgan
from facerecon.synthesis.fsgan.interpolation import view_weights
from facerecon.synthesis.fsgan.networks import SIZE, heatmaps
from facerecon.synthesis.fsgan.poses import between, seen_angles
from facerecon.synthesis.fsgan.weights import load_networks
from facerecon.synthesis.options import SwapOptions
from facerecon.training import people
from facerecon.training.fitted import FittedPhotos
from facerecon.training.people import People
from facerecon.training.poisson import membrane
from facerecon.training.recipe import Setup
from facerecon.training.recipes.fsgan import Fsgan
from facerecon.training.recipes.fsgan_swap import FsganSwap

from .subjects import acting, subject

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def face(portrait):
    return subject(portrait)


@pytest.fixture(scope="module")
def cache(astronaut, tmp_path_factory):
    photos, cache = tmp_path_factory.mktemp("photos"), tmp_path_factory.mktemp("fitted")
    Image.fromarray(astronaut).save(photos / "a.png")
    Image.fromarray(astronaut[:, ::-1] // 2).save(photos / "b.png")
    FittedPhotos.load(Setup(CPU, cache, (photos,)), 256, cache)
    return cache


def test_a_profile_is_not_swapped_from_the_front(face):
    with pytest.raises(OptionError, match="fsgan swaps across at most 55"):
        fsgan.swap(face, acting(face, 80), SwapOptions())


def test_views_are_weighted_barycentrically_and_corners_get_nothing():
    views = np.array([[-30.0, -10], [30, -10], [0, 20]])
    assert view_weights(views, views.mean(0)) == pytest.approx([1 / 3] * 3)
    assert view_weights(views, views[1]) == pytest.approx([0, 1, 0])
    assert view_weights(views, np.array([89.0, -10])) == pytest.approx([0, 1, 0], abs=0.2)
    assert view_weights(views[[0, 0]], np.array([-120.0, 80])).sum() == pytest.approx(1)
    row = np.array([[-85.0, 0], [-40, 0], [0, 0], [40, 0], [85, 0]])
    assert view_weights(row, np.array([20.0, 0])) == pytest.approx([0, 0, 0.5, 0.5, 0])


def test_pruning_drops_duplicates_and_blurred_views(face, portrait):
    soft = subject(Image.fromarray(portrait).filter(ImageFilter.GaussianBlur(3)))
    views = [acting(face, 0), acting(face, 1), acting(soft, -10), acting(face, 10)]
    assert fsgan.prune(views) == [views[0], views[3]]
    with pytest.raises(OptionError, match="at least one"):
        fsgan.prune([])


def test_steps_go_evenly_between_two_poses(face):
    first, last = turned(face.params, -10), turned(face.params, 50)
    wanted = (seen_angles(first) + seen_angles(last))[0, :2] / 2
    assert seen_angles(between(first, last, 0.5))[0, :2] == pytest.approx(wanted, abs=1e-3)


def test_each_heatmap_peaks_at_its_landmark():
    maps = heatmaps(torch.tensor([[[20.5, 100.5], [180.5, 6.5]]]))
    assert maps.shape == (1, 2, SIZE // 2, SIZE // 2)
    assert maps[0, 0, 50, 10] == maps[0, 1, 3, 90] == 1


def test_the_membrane_is_the_exact_poisson_solution(device):
    values, at = torch.rand(1, 1, 64, 64), torch.arange(64.0) - 31.5
    free = (torch.hypot(at, at[:, None]) < 26).float()
    line, mask = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (64, 64)), free.flatten().numpy()
    system = sparse.diags(mask) @ sparse.kronsum(line, line) + sparse.diags(1 - mask)
    exact = spsolve(system.tocsr(), values.flatten().numpy() * (1 - mask))
    found = membrane(values.to(device), free[None, None].to(device))
    assert found.flatten().cpu().numpy() == pytest.approx(exact, abs=2e-3)


def test_missing_weights_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("FACERECON_FSGAN", str(tmp_path))
    with pytest.raises(ModelError, match="does not hold FSGAN's weights"):
        load_networks(CPU)


def test_each_call_gives_another_view_of_the_same_people(cache, device):
    crowd = People.load(Setup(torch.device(device), cache), cache)
    who = torch.tensor([3, 0, 1, 2], device=device)
    one, other = crowd.views(who, 64), crowd.views(who, 64)
    assert len(crowd) == 4
    assert one.pictures.shape == (4, 3, 64, 64)
    assert torch.equal(one.params.shape, crowd.photos.params.shape[who % 2])
    assert not torch.equal(one.params.rotation, other.params.rotation)
    tones = [views.pictures[..., 28:38, 28:36].mean((2, 3)) for views in (one, other)]
    assert torch.cdist(*tones).argmin(1).tolist()[1:3] == [1, 2]


def test_users_give_a_folder_or_a_video_for_each_person(astronaut, tmp_path, monkeypatch):
    monkeypatch.setattr(people, "MAX_STILLS", 2)
    (album := tmp_path / "people" / "ann").mkdir(parents=True)
    Image.fromarray(astronaut).save(album / "1.png")
    with pytest.raises(OptionError, match="ann shows fewer than two"):
        People.load(Setup(CPU, tmp_path / "run"), people=album.parent)
    Image.fromarray(astronaut[:, ::-1]).save(album / "2.png")
    with av.open(album.parent / "bea.mp4", "w") as file:
        stream = file.add_stream("libx264", Fraction(25), width=512, height=512)
        for shift in range(4):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(astronaut // 2, 9 * shift, 1))))
        file.mux(stream.encode(None))
    own = People.load(Setup(CPU, tmp_path / "run"), people=album.parent).groups[-1]
    views = own.views(torch.tensor([0, 1]).repeat(8))
    assert (views.pictures[..., 120:140, 120:140].mean((1, 2, 3)) > 0.5).tolist() == [True, False] * 8
    assert len(views.params.translation.unique(dim=0)) == 4


@pytest.mark.parametrize(
    ("kind", "trained"),
    [
        (Fsgan, dict.fromkeys(["stepwise", "facial", "mask", "adversarial"], "reenactor")),
        (FsganSwap, {"segmentation": "segmenter", "inpainting": "inpainter", "blending": "blender"}),
    ],
)
def test_each_loss_trains_its_network(cache, device, kind, trained):
    recipe = kind(Setup(torch.device(device), cache), batch_size=3, cache=cache)
    recipe.progress = 0.5
    with torch.no_grad():
        batch = recipe.batch()
    losses = recipe.losses(next(iter(recipe.optimisers)), batch)
    for name, network in trained.items():
        weight = recipe.networks[f"fsgan-{network}"].paint.weight
        (gradient,) = torch.autograd.grad(losses[name], weight, retain_graph=True)
        assert 0 < gradient.norm() < torch.inf
    assert all(loss.requires_grad for loss in recipe.losses("critic", batch).values())

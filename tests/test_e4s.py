from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from torch.nn import functional as F

import facerecon
from facerecon.bfm.regions import REGION_COLOURS, REGIONS
from facerecon.cli import main
from facerecon.errors import ModelError, OptionError
from facerecon.evaluation.pictures import identity_distance
from facerecon.nn.modulated import ModulatedConv, Regional
from facerecon.renderers.gar.weights import load_networks as load_gar
from facerecon.synthesis.e4s import invert
from facerecon.synthesis.e4s.networks import CODE, Rgi, one_hot, region_means
from facerecon.synthesis.e4s.parsing import among
from facerecon.synthesis.e4s.redrawing import recomposed
from facerecon.synthesis.e4s.weights import load_network
from facerecon.synthesis.mesh.carrying import landmarks
from facerecon.synthesis.mesh.openings import EYES
from facerecon.training.recipes.e4s import E4s
from facerecon.training.trainer import train

from .subjects import subject

CPU = torch.device("cpu")
COLOURS = dict(zip(REGIONS, REGION_COLOURS, strict=True))
CHEEK, HAIR = np.s_[116:124, 100:108], np.s_[25:45, 110:150]


@pytest.fixture(scope="module")
def dark(portrait):
    return (portrait[:, ::-1] * [0.55, 0.45, 0.4]).astype(np.uint8)


@pytest.fixture(scope="module")
def inversion(portrait):
    return invert(portrait, device="cpu")


@pytest.fixture(scope="module")
def regions(portrait):
    return facerecon.region_map(portrait)


def face_error(inversion):
    face = among(inversion.labels, "skin", "nose", "lips", "eyes", "brows")
    return float(((inversion.draw() - inversion.picture).abs().mean(1, keepdim=True))[face].mean())


def test_within_a_region_the_convolution_is_the_papers_sum_of_masked_ones():
    torch.manual_seed(0)
    conv, x, styles = ModulatedConv(5, 6, 7), torch.randn(2, 5, 8, 8), torch.randn(2, 12, 7)
    masks = one_hot((torch.arange(8) // 4 * 3).expand(2, 1, 8, 8))
    theirs = sum(conv(x, styles[:, region]) * masks[:, region, None] for region in range(12))
    inner = [0, 1, 2, 5, 6, 7]
    assert torch.allclose(conv(x, Regional(styles, {8: masks}))[..., inner], theirs[..., inner], atol=1e-5)


def test_pooling_takes_each_regions_mean_and_zero_for_an_absent_one():
    masks = one_hot(torch.tensor([1, 1, 2, 2]).expand(1, 1, 4, 4))
    means = region_means(torch.tensor([[[[1.0, 5], [3, 9]]]]), masks)
    assert means.flatten().tolist() == pytest.approx([0, 2, 7] + 9 * [0], abs=1e-4)


def test_the_generator_starts_as_gars():
    torch.manual_seed(0)
    gar, rgi = load_gar(CPU).generator, Rgi(guided=5)
    rgi.start_from(gar)
    guides, masks = torch.rand(1, 12, 256, 256), one_hot(torch.full((1, 1, 256, 256), 6))
    with torch.no_grad():
        ours = rgi(torch.zeros(1, 12, CODE), masks, guides, gar.silence())
        theirs = gar(rgi.mean_style.expand(1, 21, -1), guides, gar.silence())
    assert F.l1_loss(ours, theirs - theirs.mean((2, 3), keepdim=True) + 0.5) < 1e-4
    with pytest.raises(OptionError, match="from 1 to 14"):
        Rgi(guided=15)


def test_a_photo_is_redrawn_and_optimising_brings_it_nearer(portrait, inversion, device):
    assert face_error(inversion) < 0.11
    assert face_error(invert(portrait, steps=4, device=device)) < face_error(inversion)


def test_a_code_changes_its_own_region(inversion):
    codes, hair = inversion.codes.clone(), REGIONS.index("hair")
    codes[:, hair] = load_network(CPU).typical[hair]
    change = (replace(inversion, codes=codes).draw() - inversion.draw()).abs().mean(1, keepdim=True)
    assert change[among(inversion.labels, "hair")].mean() > 3 * change[among(inversion.labels, "nose")].mean()


def test_masks_are_recomposed_in_the_papers_order():
    cases = [
        ("lips", "background", "lips"),
        ("skin", "neck", "skin"),
        ("hair", "neck", "neck"),
        ("background", "nose", "skin"),
        ("eyes", "glasses", "glasses"),
        ("skin", "hair", "hair"),
    ]
    driven, target, wanted = torch.tensor([[*map(REGIONS.index, case)] for case in cases]).T
    assert torch.equal(recomposed(driven, target), wanted)


def test_swaps_are_whole_graded_or_regional(portrait, dark, device):
    def swapped(**options):
        return np.asarray(facerecon.swap(dark, portrait, method="e4s", device=device, **options)).astype(int)

    whole, half, nose = swapped(), swapped(amount=0.5), swapped(regions="nose")
    assert whole[CHEEK].mean() + 15 < half[CHEEK].mean() < portrait[CHEEK].mean() - 15
    assert np.abs(nose - portrait)[CHEEK].mean() < 4
    assert np.abs(swapped(amount=0) - portrait).mean() < 0.1
    assert np.array_equal(whole[HAIR], portrait[HAIR])
    assert np.array_equal(whole[225:], portrait[225:])


def test_a_reenactment_keeps_the_person_and_is_not_the_meshs(portrait, dark, device):
    ours, meshs = (facerecon.reenact(portrait, dark, method=name, device=device) for name in ("e4s", "mesh"))
    assert identity_distance(ours, portrait) < 0.4
    assert np.abs(np.asarray(ours).astype(int) - meshs).max() > 20


def test_shut_eyes_stay_shut_in_the_mesh_and_open_in_e4s(portrait):
    def shut(picture):
        marks = landmarks(subject(picture))
        return [eye.shut(marks) for eye in EYES]

    source = facerecon.repose(portrait, expression={"eyeBlinkLeft": 1, "eyeBlinkRight": 1})
    assert min(shut(facerecon.reenact(source, portrait))) > 0.8
    assert max(shut(facerecon.reenact(source, portrait, method="e4s"))) < 0.2


def test_a_map_that_was_only_resaved_changes_nothing(portrait, regions, tmp_path):
    assert regions.size == (256, 256)
    assert regions.getpixel((104, 120)) == COLOURS["skin"]
    regions.save(tmp_path / "regions.jpg", quality=85)
    assert np.array_equal(facerecon.edit(portrait, tmp_path / "regions.jpg"), portrait)


def test_painted_hair_grows_on_the_forehead(portrait, tmp_path, device):
    photo, painted, out = (str(tmp_path / f"{name}.png") for name in ("photo", "painted", "out"))
    Image.fromarray(portrait).save(photo)
    assert main(["regions", photo, "--out", painted, "--device", device]) == 0
    regions = Image.open(painted)
    ImageDraw.Draw(regions).rectangle((95, 55, 165, 86), COLOURS["hair"])
    regions.save(painted)
    assert main(["edit", photo, painted, "--out", out, "--device", device]) == 0
    result, forehead = Image.open(out), np.s_[74:82, 115:145]
    assert np.asarray(result)[forehead].mean() < portrait[forehead].mean() - 20
    assert np.array_equal(np.asarray(result)[110:], portrait[110:])
    assert b"compositeWithTrainedAlgorithmicMedia" in result.info["xmp"]


@pytest.mark.parametrize(
    ("colour", "cause"),
    [((128, 128, 128), "#808080 is no region's colour"), (COLOURS["earrings"], "earrings")],
)
def test_paint_that_cannot_be_drawn_is_refused(portrait, regions, colour, cause):
    painted = regions.copy()
    ImageDraw.Draw(painted).rectangle((100, 100, 120, 120), colour)
    with pytest.raises(OptionError, match=cause):
        facerecon.edit(portrait, painted)


def test_wrong_sizes_steps_and_weights_are_refused(portrait, regions, tmp_path, monkeypatch):
    with pytest.raises(OptionError, match="128 x 128 pixels"):
        facerecon.edit(portrait, regions.reduce(2))
    with pytest.raises(OptionError, match="steps is a whole number"):
        invert(portrait, steps=-1)
    monkeypatch.setenv("FACERECON_E4S", str(tmp_path))
    with pytest.raises(ModelError, match="does not hold E4S's weights"):
        load_network(CPU)


def test_a_run_writes_weights_that_the_method_takes(fitted_cache, tmp_path, monkeypatch, device):
    monkeypatch.setattr(E4s, "sheet", lambda self: torch.zeros(1, 1, 3, 8, 8))
    options = {"batch_size": 4, "cache": fitted_cache, "guided": 9}
    recipe = train("e4s", tmp_path, options=options, minutes=1e-4, device=device)
    monkeypatch.setenv("FACERECON_E4S", str(tmp_path))
    network = load_network(CPU)
    assert (recipe.step, network.guided) == (2, 9)
    assert network.typical[REGIONS.index("skin")].any() and network.inner_bias.any()

"""`facerecon demo`, as a user clicks through it."""

import io
import sys
import urllib.request
import zipfile
from urllib.parse import urlparse

import numpy as np
import pytest
import trimesh
from PIL import Image, ImageOps

from facerecon.cli import main
from facerecon.demo.server import serving
from facerecon.errors import MissingExtraError
from facerecon.io.pictures import XMP_MARK


def upload(page, zone, name, picture):
    content = io.BytesIO()
    picture.save(content, "PNG") if picture else content.write(b"no picture")
    file = {"name": name, "mimeType": "image/png", "buffer": content.getvalue()}
    page.locator(f"#{zone} input[type=file]").set_input_files(file)


class Shown:
    """A picture on the page."""

    def __init__(self, page, name):
        self.page, self.selector, self.address = page, f"#{name} img", ""

    def next(self):
        self.page.wait_for_selector(f'{self.selector}:not([src="{self.address}"])')
        self.address = self.page.get_attribute(self.selector, "src")
        return Image.open(io.BytesIO(self.page.request.get(self.address).body()))

    def until(self, wanted):
        """The first that is `wanted`. The page also draws the steps between."""
        while not wanted(picture := self.next()):
            pass
        return picture


def changed(first, second):
    """Where two pictures differ, as (N, 2) rows and columns."""
    return np.argwhere(np.abs(np.asarray(first, int) - np.asarray(second, int)).max(-1) > 40)


def test_a_visit(watched, page, astronaut, tmp_path, device):
    pytest.importorskip("gradio")
    (temporary := tmp_path / "temporary").mkdir()
    careless = {"GRADIO_SERVER_NAME": "0.0.0.0", "GRADIO_ANALYTICS_ENABLED": "True"}
    server = watched.start("demo", "--device", device, TMPDIR=str(temporary), **careless)
    address = server.stdout.readline().strip()
    assert address.startswith("http://127.0.0.1:"), server.stderr.read()
    assert watched.listening(server) == {"127.0.0.1"}
    with pytest.raises(urllib.error.HTTPError, match="400"):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(urllib.request.Request(address, headers={"Host": "elsewhere.test"}))

    hosts, refused = set(), []
    page.on("request", lambda request: hosts.add(urlparse(request.url).hostname))
    page.on("console", lambda message: "Content Security Policy" in message.text and refused.append(message))
    page.set_viewport_size({"width": 1400, "height": 900})
    page.goto(address)

    upload(page, "photo", "<b>notes.png", None)
    page.get_by_text("notes.png: not an image").wait_for()
    portrait, head = Image.fromarray(astronaut[:256, 100:356]), Shown(page, "head")
    upload(page, "photo", "me.png", portrait)
    frontal = head.next()
    assert not list(temporary.rglob("me.png")) + list(temporary.rglob("*notes.png"))

    page.get_by_label("number input for jawOpen").fill("1")
    opened = head.until(lambda picture: (changed(frontal, picture)[:, 0] > 0.75 * frontal.height).sum() > 500)
    page.get_by_label("number input for yaw").fill("40")
    head.until(lambda picture: len(changed(opened, picture)) > 10_000)
    page.screenshot(path=tmp_path / "head.png")

    def download():
        with page.expect_download() as saved:
            page.get_by_role("button", name="Download the mesh").click()
        saved.value.save_as(path := tmp_path / saved.value.suggested_filename)
        return path

    glb = download()
    assert len(trimesh.load_scene(glb).geometry) == 3
    assert b'"jawOpen"' in glb.read_bytes()
    page.get_by_label("Format").click()
    page.get_by_role("option", name="OBJ").click()
    assert set(zipfile.ZipFile(download()).namelist()) == {"head.obj", "head.mtl", "head_texture.png"}

    page.get_by_role("tab", name="Upscale").click()
    page.get_by_role("button", name="Shrink my photo").click()
    plain, restored = Shown(page, "bicubic").next(), Shown(page, "restored").next()
    assert restored.size == (128, 128)
    assert 1 < np.abs(np.asarray(plain, int) - np.asarray(restored, int)).mean() < 15
    page.screenshot(path=tmp_path / "upscale.png")

    page.get_by_role("tab", name="Reenact").click()
    upload(page, "driver", "driver.png", ImageOps.mirror(portrait).rotate(8))
    reenacted = Shown(page, "reenacted").next()
    assert len(changed(reenacted, portrait)) > 300
    assert reenacted.info["xmp"] == XMP_MARK
    page.screenshot(path=tmp_path / "reenact.png")

    assert (hosts - {None}, refused) == ({"127.0.0.1"}, [])
    server.terminate()
    assert server.wait(60) == 0
    assert "Traceback" not in server.stderr.read()
    assert not list(temporary.glob("facerecon-*"))


def test_a_missing_gradio_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "gradio", None)
    with pytest.raises(MissingExtraError, match=r"pip install \"\.\[demo\]\""), serving():
        pass


def test_a_port_out_of_range_is_refused(capsys):
    assert main(["demo", "--port", "70000"]) == 1
    assert "port runs from" in capsys.readouterr().err

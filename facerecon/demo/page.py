"""The page's layout, and which action each control calls."""

import functools
import html
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradio as gr
import torch
from PIL import Image

from facerecon.bfm.builtin import EXPRESSIONS
from facerecon.demo import actions
from facerecon.errors import FaceReconError
from facerecon.io.photos import Photo
from facerecon.io.pictures import encode
from facerecon.reconstruction.face import Face
from facerecon.reconstruction.pipeline import reconstruct
from facerecon.synthesis.options import METHODS
from facerecon.synthesis.sam3d.pipeline import NOT_RESTORED
from facerecon.synthesis.sam3d.scaling import SCALES
from facerecon.synthesis.transfer import reenact

_KEPT_SECONDS = 600
"""How long the pictures and meshes that the page made stay on disk."""
_GROUPS = {
    "Jaw": ("jaw", "tongue"),
    "Mouth": ("mouth",),
    "Eyes": ("eye",),
    "Brows": ("brow",),
    "Cheeks": ("cheek", "nose"),
}
_DOWNLOAD = (
    "file => Object.assign(document.createElement('a'), {href: file.url, download: file.orig_name}).click()"
)


def build_page(device: torch.device) -> gr.Blocks:
    with gr.Blocks(title="facerecon", analytics_enabled=False, delete_cache=(60, _KEPT_SECONDS)) as page:
        gr.Markdown("# facerecon\nA photo in, a rigged head out. Your photos stay on this machine.")
        face = gr.State()
        with gr.Row():
            with gr.Column(scale=1, min_width=240):
                upload = _drop_zone("Photo", "photo")
                shown = _picture("Your photo", "shown", 300)
            with gr.Column(scale=4):
                with gr.Tab("Head"):
                    posed = _head_tab(face)
                with gr.Tab("Upscale"):
                    _upscale_tab(face, device)
                with gr.Tab("Reenact"):
                    _reenact_tab(face, shown, device)

        def fit(path: str) -> tuple[Face, Image.Image]:
            photo = actions.take_upload(path)
            return reconstruct(photo, device=device), actions.preview(photo)

        fitted = _on_upload(upload, fit, [], [face, shown])
        posed(fitted.success)
    return page


def _head_tab(face: gr.State) -> Callable[[Any], None]:
    """Returns a function that has an event set the controls to the photo's expression."""
    sliders = {}
    with gr.Row():
        with gr.Column():
            head = _picture("Head", "head", actions.SIDE)
            with gr.Row():
                kind = gr.Dropdown(
                    list(actions.FORMATS.items()), value=".glb", label="Format", container=False
                )
                download, file = gr.Button("Download the mesh", variant="primary"), gr.File(visible="hidden")
        with gr.Column():
            turns = [
                gr.Slider(-limit, limit, 0, step=1, label=name)
                for name, limit in (("yaw", 90), ("pitch", 45))
            ]
            with gr.Row():
                as_photo, at_rest = gr.Button("As in the photo"), gr.Button("At rest")
            for title, prefixes in _GROUPS.items():
                with gr.Tab(title), gr.Row():
                    for name in (name for name in EXPRESSIONS if name.startswith(prefixes)):
                        sliders[name] = gr.Slider(0, 1, 0, step=0.01, label=name, min_width=220)
    weights = [sliders[name] for name in EXPRESSIONS]

    def draw(face: Face | None, yaw: float, pitch: float, *values: float) -> Image.Image | None:
        return actions.portrait(face, yaw, pitch, values) if face else None

    def photos_weights(face: Face | None) -> list[float]:
        return [min(max(round(weight, 2), 0), 1) for weight in _needed(face).expression.values()]

    def export(face: Face | None, suffix: str, *values: float) -> str:
        with tempfile.TemporaryDirectory(dir=file.GRADIO_CACHE) as folder:
            path = actions.mesh_file(_needed(face), suffix, values, Path(folder))
            return _kept(file, path.name, path.read_bytes())

    def posed(event: Any) -> None:
        _on([_on([event], photos_weights, [face], weights).success], draw, [face, *turns, *weights], [head])

    changes = [slider.change for slider in (*turns, *weights)]
    _on(changes, draw, [face, *turns, *weights], [head], trigger_mode="always_last", show_progress="hidden")
    posed(as_photo.click)
    _on([at_rest.click], lambda: [0] * len(weights), [], weights)
    _on([download.click], export, [face, kind, *weights], [file]).success(None, file, js=_DOWNLOAD)
    return posed


def _upscale_tab(face: gr.State, device: torch.device) -> None:
    gr.Markdown("Restored detail is a guess, and no evidence of who someone is. Non-commercial use only.")
    with gr.Row():
        upload = _drop_zone("A small picture", "small")
        with gr.Column():
            scale = gr.Radio(list(SCALES), value=SCALES[0], label="Scale")
            shrink = gr.Button("Shrink my photo's face and restore it")
    with gr.Row():
        pictures = [_picture("Bicubic", "bicubic", 384), _picture("Restored", "restored", 384)]

    def show(photo: Photo, scale: int) -> list[str]:
        plain, restored, found = actions.enlarged(photo, scale, device)
        if not found:
            gr.Warning(NOT_RESTORED)
        return [_png(pictures[0], "bicubic", plain), _png(pictures[1], "restored", restored)]

    _on_upload(upload, lambda path, n: show(actions.take_upload(path), n), [scale], pictures)
    _on([shrink.click], lambda face, n: show(actions.shrunk(_needed(face), n), n), [face, scale], pictures)


def _reenact_tab(face: gr.State, source: gr.Image, device: torch.device) -> None:
    gr.Markdown(
        "Your photo takes a driver's pose and expression. Use it only on people who have agreed to it."
    )
    driver = gr.State()
    with gr.Row():
        upload = _drop_zone("Driver", "driver")
        method = gr.Radio(
            list(METHODS), value=METHODS[0], label="Method", info="All but mesh are non-commercial."
        )
    with gr.Row():
        shown, result = _picture("The driver", "driving", 384), _picture("Reenacted", "reenacted", 384)

    def take(path: str) -> tuple[Photo, Image.Image]:
        photo = actions.take_upload(path)
        return photo, actions.preview(photo)

    def show(face: Face | None, driver: Photo | None, method: str) -> str | None:
        if not driver:
            return None
        return _png(
            result, "reenacted", reenact(_needed(face).photos[0], driver, method=method, device=device)
        )

    _on_upload(upload, take, [], [driver, shown])
    _on(
        [source.change, shown.change, method.change],
        show,
        [face, driver, method],
        [result],
        trigger_mode="always_last",
    )


def _on(events: list, action: Callable, inputs: list, outputs: list, **options: Any) -> Any:
    """Actions run one at a time. Their errors show on the page, as text."""

    @functools.wraps(action)
    def guarded(*values: Any) -> Any:
        try:
            return action(*values)
        except FaceReconError as error:
            raise gr.Error(html.escape(str(error)), print_exception=False) from error

    options |= {"concurrency_id": "actions", "api_visibility": "private"}
    if len(events) == 1:
        return events[0](guarded, inputs, outputs, **options)
    return gr.on(events, guarded, inputs, outputs, **options)


def _on_upload(zone: gr.File, action: Callable, inputs: list, outputs: list) -> Any:
    """The action gets the file first. However it ends, the zone is then free for the next."""
    event = _on([zone.upload], action, [zone, *inputs], outputs)
    for ended in (event.success, event.failure):
        ended(None, None, zone, js="() => null")
    return event


def _needed(face: Face | None) -> Face:
    if face is None:
        raise FaceReconError("drop in a photo first")
    return face


def _drop_zone(label: str, name: str) -> gr.File:
    """Not an image component, which would decode the file in its own way, and cannot read HEIC."""
    return gr.File(label=label, elem_id=name, height=170)


def _picture(label: str, name: str, height: int) -> gr.Image:
    return gr.Image(
        label=label, elem_id=name, height=height, format="jpeg", interactive=False, buttons=["download"]
    )


def _png(component: gr.Image, name: str, picture: Image.Image) -> str:
    """Our own encoder keeps the mark of a generated picture."""
    return _kept(component, f"{name}.png", encode(picture, ".png"))


def _kept(component: gr.Image | gr.File, name: str, content: bytes) -> str:
    """A file that Gradio serves, and deletes when it is old."""
    path = gr.processing_utils.save_bytes_to_cache(content, name, component.GRADIO_CACHE)
    component.temp_files.add(path)
    return path

"""How steady, how faithful and how quick tracking is, on a folder of talking-head clips.

python benchmarks/track.py CLIPS [--time | --transfer SOURCE | --people LONDON]
"""

import argparse
import copy
import itertools
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import facerecon
from facerecon.fitting.face_mesh import face_mesh_embedding
from facerecon.io.photos import read_photo
from facerecon.io.video import Video, is_video, write_video
from facerecon.perception.faces import find_faces
from facerecon.perception.landmarks import locate_landmarks
from facerecon.reconstruction.tracking.following import Follower
from facerecon.synthesis.options import METHODS

RIGID = [33, 133, 362, 263, 168, 6, 197, 195, 5, 4]
"""The eyes' corners and the ridge of the nose."""
STILL = ("jawOpen", "eyeBlinkLeft", "browInnerUp")


def mediapipe(video: Video) -> np.ndarray:
    """(F, 478, 2) pixels. As in MediaPipe's video mode, each crop follows the last frame's landmarks."""
    faces, rows = None, []
    for frame in video:
        faces = faces or find_faces([frame.photo], "cpu")[0]
        faces = locate_landmarks([frame.photo], faces, torch.device("cpu"))
        rows.append(faces[0].landmarks.numpy())
    return np.array(rows)


def on_mesh(heads: list) -> np.ndarray:
    """(F, 478, 2) pixels: the same landmarks, as fixed points of the tracked mesh."""
    points = face_mesh_embedding(heads[0].model).points
    params = type(heads[0].params).cat([head.params for head in heads])
    marks = points.combine(torch.cat([params.shape, params.expression], 1))[:, :478]
    return params.camera.project(marks).numpy(force=True)


def jitter(marks: np.ndarray) -> float:
    """Pixels: the mean length of the rigid points' second difference."""
    return np.linalg.norm(np.diff(marks[:, RIGID], 2, axis=0), axis=2).mean()


def gap(marks: np.ndarray, upper: list[int], lower: list[int]) -> np.ndarray:
    """(F,) millimetres, for outer eye corners that are 90 mm apart."""
    span = np.linalg.norm(marks[:, 33] - marks[:, 263], axis=1)
    return (marks[:, lower, 1] - marks[:, upper, 1]).mean(1) / span * 90


def mesh_lips(heads: list) -> np.ndarray:
    """(F,) the same gap between the lips of the tracked mesh, from its iBUG points."""
    marks = np.array([head.landmarks_2d for head in heads])
    return (marks[:, 66, 1] - marks[:, 62, 1]) / np.linalg.norm(marks[:, 36] - marks[:, 45], axis=1) * 90


def steadiness(clips: list[Path]) -> None:
    print("jitter px (share of MediaPipe's); rigid points' stray px; lip gap's correlation, least")
    print("and greatest mm (MediaPipe's); eyeBlinkLeft at MediaPipe's narrowest lids, and its median")
    for clip in clips:
        video, tracker = Video(clip), facerecon.Tracker()
        raw = mediapipe(video)
        modes = {
            "file": list(facerecon.track(clip)),
            "stream": [tracker.update(f.photo, f.time) for f in video],
        }
        for mode, heads in modes.items():
            marks = on_mesh(heads)
            stray = np.linalg.norm((off := (marks - raw)[:, RIGID].mean(1)) - off.mean(0), axis=1).mean()
            lips, raw_lips = mesh_lips(heads), gap(raw, [13], [14])
            lids, blink = gap(raw, [386], [374]), [head.expression["eyeBlinkLeft"] for head in heads]
            print(
                f"{clip.stem:15} {mode:6} {jitter(marks):.3f} ({jitter(marks) / jitter(raw):.2f});",
                f"{stray:.2f};",
                f"{np.corrcoef(lips, raw_lips)[0, 1]:.3f}, {lips.min():4.1f} ({raw_lips.min():4.1f}), "
                f"{lips.max():4.1f} ({raw_lips.max():4.1f}); "
                f"{blink[lids.argmin()]:.2f} at {lids.min():.1f} mm, {np.median(blink):.2f}",
            )


def stillness(clips: list[Path], folder: Path, noise: float) -> None:
    """The greatest standard deviations over the clips' first frames, each held for 2 s under noise."""
    chance, spreads = np.random.default_rng(0), {"file": [], "stream": []}
    for clip in clips:
        video, tracker = Video(clip), facerecon.Tracker(fps=25)
        first, heads = next(iter(video)), []
        with write_video(folder / "still.mp4", video, generated=True) as add:
            for index in range(50):
                pixels = chance.normal(first.photo.pixels, noise).clip(0, 255).astype(np.uint8)
                add(pixels, replace(first, time=index / 25))
                heads.append(tracker.update(pixels))
        for mode, frames in (("file", list(facerecon.track(folder / "still.mp4"))), ("stream", heads)):
            spreads[mode].append([np.std([head.expression[name] for head in frames]) for name in STILL])
    for mode, values in spreads.items():
        print(f"still, noise {noise}, {mode}:", *map("{} {:.4f}".format, STILL, np.max(values, 0)))


def people(london: Path, count: int | None) -> None:
    """Who is followed after a neutral, frontal photo of the London Set and five empty frames."""

    def photo(person: str, view: str) -> np.ndarray:
        return np.asarray(Image.open(london / f"{person}_{view}.jpg").reduce(2))

    def elsewhere(pixels: np.ndarray) -> np.ndarray:
        """Smaller, and in a dim, warm light from one side."""
        small = np.asarray(Image.fromarray(pixels).resize((243, 243)))
        light = np.linspace(0.45, 0.9, 243)[:, None] * [1.1, 0.95, 0.8]
        return np.pad((small * light).astype(np.uint8), ((60, 102), (140, 22), (0, 0)), "edge")

    names, followed = sorted(path.name[:3] for path in london.glob("*_neutral_front.jpg"))[:count], Counter()
    for name, other in zip(names, names[1:] + names[:1], strict=True):
        first, front = Follower(torch.device("cpu"), None), photo(name, "neutral_front")
        for step, pixels in enumerate([front] + [0 * front] * 5):
            first.see(read_photo(pixels), step / 25)
        for who, person in (("the same", name), ("another", other)):
            smiling, turned = photo(person, "smiling_front"), photo(person, "neutral_left_3quarter")
            cases = {"smiling": smiling, "turned": turned, "elsewhere": elsewhere(smiling)}
            for case, pixels in cases.items():
                follower = copy.deepcopy(first)
                followed[who, case] += follower.see(read_photo(pixels), 6 / 25).evidence is not None
    for (who, case), times in followed.items():
        print(f"{who} person, {case}: followed in {times} of {len(names)}")


def enlarged(clip: Path, path: Path, count: int) -> Path:
    """The clip at 1280 x 720, forwards and backwards for `count` frames."""
    video = Video(clip)
    frames = list(video)
    pictures = [np.asarray(Image.fromarray(f.photo.pixels).resize((900, 720))) for f in frames]
    with write_video(path, video) as add:
        for index, pixels in zip(range(count), itertools.cycle(pictures + pictures[::-1])):
            add(
                np.pad(pixels, ((0, 0), (190, 190), (0, 0)), "edge"),
                replace(frames[0], time=index / video.rate),
            )
    return path


def command(*arguments: object) -> tuple[float, float]:
    """The seconds and the peak megabytes of one run, on Linux. `getrusage` would count this process's too."""
    code = "from facerecon.cli import program; assert not program(); print(open('/proc/self/status').read())"
    start = time.perf_counter()
    status = subprocess.check_output([sys.executable, "-c", code, *map(str, arguments)], text=True)
    return time.perf_counter() - start, int(status.partition("VmHWM:")[2].split()[0]) / 1024


def speed(clip: Path, folder: Path) -> None:
    short, long = (enlarged(clip, folder / f"{count}.mp4", count) for count in (150, 1500))
    facerecon.track(short, folder / "out")
    for path, overlay in ((short, False), (long, False), (short, True)):
        start = time.perf_counter()
        count = len(facerecon.track(path, folder / "out", overlay=overlay))
        rate = count / (time.perf_counter() - start)
        print(f"track, {count} frames of 720p, overlay {overlay}: {rate:.0f} a second")
    tracker, frames = facerecon.Tracker(), list(Video(short))
    tracker.update(frames[0].photo)
    start = time.perf_counter()
    for frame in frames[1:]:
        tracker.update(frame.photo)
    print(f"Tracker, 720p: {(len(frames) - 1) / (time.perf_counter() - start):.0f} frames a second")
    for path in (short, long):
        seconds, peak = command("track", path, "--out", folder / "out", "--no-overlay")
        print(f"the command, {path.stem} frames: {seconds:.1f} s, {peak:.0f} MB")


def transfer(clips: list[Path], source: Path, methods: list[str], folder: Path) -> None:
    for method, task in itertools.product(methods, (facerecon.swap, facerecon.reenact)):
        task(source, next(iter(Video(clips[0]))).photo, method=method)
        start = time.perf_counter()
        count = sum(Video(task(source, clip, method=method).save(folder / "out.mp4")).count for clip in clips)
        print(
            f"{task.__name__}, {method}: {count / (time.perf_counter() - start):.1f} frames a second",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path)
    parser.add_argument("--count", type=int, help="use only so many clips or people")
    parser.add_argument("--time", action="store_true", help="time tracking, and measure its memory")
    parser.add_argument("--transfer", type=Path, metavar="SOURCE", help="time swap and reenact of this photo")
    parser.add_argument("--people", type=Path, metavar="LONDON", help="count who is followed after a gap")
    parser.add_argument("--methods", nargs="+", default=METHODS)
    args = parser.parse_args()
    clips = sorted(filter(is_video, args.clips.iterdir()))[: args.count]
    with tempfile.TemporaryDirectory() as folder:
        if args.time:
            speed(clips[0], Path(folder))
        elif args.people:
            people(args.people, args.count)
        elif args.transfer:
            transfer(clips, args.transfer, args.methods, Path(folder))
        else:
            steadiness(clips)
            stillness(clips, Path(folder), 5)


if __name__ == "__main__":
    main()

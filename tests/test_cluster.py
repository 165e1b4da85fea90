"""Large batches. Two tests start Ray; the others call its workers in this process."""

import collections
import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

pytest.importorskip("pyarrow")
import pyarrow.parquet as pq

from facerecon.cli import main
from facerecon.errors import ClusterError, DeviceError
from facerecon.reconstruction import pipeline
from facerecon.reconstruction.cluster import driver, table
from facerecon.reconstruction.cluster.session import Pool, plan_pool
from facerecon.reconstruction.cluster.worker import Worker

COMMAND = ["reconstruct", "in", "--out", "out", "--quality", "fast"]


@pytest.fixture
def photos(astronaut, tmp_path, monkeypatch):
    """Writes different photos of one face, by their paths under in/."""
    monkeypatch.chdir(tmp_path)
    written = []

    def write(*names):
        for name in names:
            (path := Path("in", name)).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(astronaut[len(written) : 200, 130:330]).save(path)
            written.append(name)

    return write


def rows():
    return pq.read_table("out/faces.parquet").to_pylist()


def by_photo():
    found = {row["photo"].removeprefix("../in/"): row for row in rows()}
    assert len(found) == len(rows())
    return found


def test_a_killed_worker_loses_no_photo_and_doubles_none(photos, watched, device):
    names = [f"{number}.png" for number in range(8)]
    photos(*names)
    Path("in/bad.png").write_text("no photo")
    (watched.notes / "kill-once-5.png").touch()
    process = watched.start(*COMMAND, "--workers", 2, "--device", device)
    first = process.stdout.readline()
    assert first, process.stderr.read()
    assert watched.listening(process) in ({"127.0.0.1"}, {"127.0.0.1", "::1"})
    printed, said = first + process.stdout.read(), process.stderr.read()
    assert process.wait() == 1
    assert said.count("facerecon: ") == 1, said
    assert sorted(printed.split()) == [*(f"out/{number}" for number in range(8)), "out/faces.parquet"]
    # Only the chunk that was being read when its worker died, 4 and 5, is read again.
    assert collections.Counter(watched.noted("read")) == collections.Counter(
        [*names, "bad.png", "4.png", "5.png"]
    )
    found = by_photo()
    assert "not an image" in found.pop("bad.png")["error"]
    assert list(found) == names
    for row in found.values():
        fields = json.loads(Path("out", row["folder"], "face.json").read_text())
        assert row["size"] == fields["size"] == [200 - int(row["folder"]), 200]
        assert np.allclose(row["shape"], fields["shape"])
        assert row["jawOpen"] == pytest.approx(fields["expression"]["jawOpen"])
    assert {path.name for path in Path("out").glob(".*")} <= {".faces.lock"}


HEAD = """
import os, sys
from facerecon.reconstruction.cluster.session import ray_pool
with ray_pool("local", 1, "cpu"):
    import ray
    print(ray.get_runtime_context().gcs_address, os.environ["RAY_AUTH_TOKEN"], flush=True)
    sys.stdin.read()
"""


def test_an_existing_cluster_does_the_batch_and_lives_on(photos, watched):
    photos("a.png", "b.png")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HEAD], cwd="/", env=watched.environment, **pipes) as head:
        address, token = head.stdout.readline().split()
        process = watched.start(
            *COMMAND, "--cluster", address, "--no-meshes", RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=token
        )
        assert process.communicate() == ("out/faces.parquet\n", "")
        assert watched.listening(head)
    assert [len(row["shape"]) for row in rows()] == [80, 80]
    assert [path.name for path in Path("out").glob("[!.]*")] == ["faces.parquet"]


class Death(BaseException):
    pass


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs the command with one worker in this process, and returns the names of the photos that it read.

    The worker dies on `deadly` photos, and gets its chunk again as from Ray. The whole run dies on `last`.
    """
    read, read_photo = [], pipeline.read_photo

    def call(*options, deadly=(), last=None, status=0):
        def watched_read(path):
            read.append(path.name)
            if path.name == last:
                raise KeyboardInterrupt
            if path.name in deadly:
                raise Death
            return read_photo(path)

        read.clear()
        monkeypatch.setattr(pipeline, "read_photo", watched_read)
        assert main([*COMMAND, "--workers", "1", "--device", "cpu", *options]) == status
        return list(read)

    def each(items, pool, arguments):
        for item in items:
            while True:
                with contextlib.suppress(Death):
                    Worker(*arguments)(item)
                    break
            yield Worker(*arguments)(item)  # as after a death just before the answer

    monkeypatch.setattr(driver, "ray_pool", lambda *_: contextlib.nullcontext(Pool(1, 0)))
    monkeypatch.setattr(driver, "_map", each)
    monkeypatch.setattr("torch.set_num_threads", lambda _: None)
    return call


def test_a_killed_run_resumes(photos, run, monkeypatch):
    photos("a.png", "b.png", "c.png")
    with monkeypatch.context() as killed:
        killed.setattr(table, "merge_parts", lambda _: None)
        run("--no-meshes", last="c.png", status=130)
    assert not Path("out/faces.parquet").exists()
    assert run("--no-meshes") == ["c.png"]
    assert list(by_photo()) == ["a.png", "b.png", "c.png"]


def test_a_rerun_does_only_what_changed(photos, run, capsys):
    photos("a.png", "b.png", "c.png")
    Image.new("RGB", (64, 64)).save("in/empty.png")
    assert len(run("--no-meshes", status=1)) == 4
    before = by_photo()
    os.utime("in/a.png", (0, 0))
    capsys.readouterr()
    assert run("--no-meshes", status=1) == []
    assert "empty.png: no face" in capsys.readouterr().err
    photos("b.png")
    Path("in/moved").mkdir()
    shutil.move("in/c.png", "in/moved")
    assert run("--no-meshes", status=1) == ["b.png", "c.png"]
    after = by_photo()
    assert set(after) == {"a.png", "b.png", "moved/c.png", "empty.png"}
    assert (after["a.png"], after["b.png"]["size"]) == (before["a.png"], [197, 200])
    assert len(run("--no-meshes", "--all-faces", status=1)) == 4


def test_folders_are_shared_with_the_plain_command(photos, run):
    photos("x/me.png")
    assert main([*COMMAND, "--device", "cpu"]) == 0
    photos("a/me.png")
    assert run() == ["me.png"]
    assert {name: row["folder"] for name, row in by_photo().items()} == {"x/me.png": "me", "a/me.png": "me-2"}
    Path("out/me/mesh.obj").unlink()
    assert run() == ["me.png"]
    assert run() == run("--no-meshes") == []
    written = Path("out/me-2/face.json").stat().st_ino
    assert main([*COMMAND, "--device", "cpu"]) == 0
    assert Path("out/me-2/face.json").stat().st_ino == written


def test_a_photo_that_kills_its_worker_fails_alone(photos, run):
    photos(*(f"{number}.png" for number in range(5)))
    assert run("--no-meshes", deadly=["1.png"], status=1).count("1.png") == 3
    assert {name: bool(row["error"]) for name, row in by_photo().items()} == {
        f"{n}.png": n == 1 for n in range(5)
    }
    assert run("--no-meshes") == ["1.png"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_each_face_has_a_row_under_any_name(photos, run, astronaut):
    Path("in").mkdir()
    Image.fromarray(np.tile(astronaut[:220, 130:330], (1, 2, 1))).save(os.fsdecode(b"in/caf\xe9.png"))
    run("--no-meshes", "--all-faces")
    assert [(row["photo"], row["face"]) for row in rows()] == [("../in/caf\\xe9.png", n) for n in (1, 2)]
    assert run("--no-meshes", "--all-faces") == []


def test_a_foreign_table_and_a_second_run_are_refused(photos, run, capsys):
    photos("a.png")
    Path("out").mkdir()
    with driver._alone_in(Path("out")):
        assert run(status=1) == []
    assert "another batch" in capsys.readouterr().err
    Path("out/faces.parquet").write_text("mine")
    assert run(status=1) == []
    assert "not written by facerecon" in capsys.readouterr().err
    assert Path("out/faces.parquet").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--workers", "0"], "1 or more"),
        (["--cluster", "nonsense"], "HOST:PORT"),
        (["--no-meshes", "--same-person"], "one fit"),
        (["--no-meshes", "--device", "cuda:1"], "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_bad_options_are_refused_at_once(photos, capsys, options, message):
    photos("a.png")
    assert main([*COMMAND, *options]) == 1
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


def test_a_missing_ray_says_what_to_install(photos, monkeypatch, capsys):
    photos("a.png")
    monkeypatch.setitem(sys.modules, "ray", None)
    for name in [name for name in sys.modules if name.startswith("facerecon.reconstruction.cluster")]:
        monkeypatch.delitem(sys.modules, name)
    assert main([*COMMAND, "--no-meshes"]) == 1
    assert 'pip install ".[ray]"' in capsys.readouterr().err


def test_workers_share_the_gpus():
    cluster = {"CPU": 64.0, "GPU": 2.0}
    assert plan_pool(cluster, None, None) == Pool(8, 0.25)
    assert plan_pool(cluster, 5, "cuda") == Pool(5, 0.3333)
    assert plan_pool(cluster, None, "cpu") == Pool(64, 0)
    with pytest.raises(DeviceError):
        plan_pool({"CPU": 2.0}, None, "cuda")
    with pytest.raises(ClusterError, match="--workers"):
        plan_pool({}, None, None)

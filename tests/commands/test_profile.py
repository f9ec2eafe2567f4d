import io
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image

import wdsload
from tests.cli.commands import run, run_json
from tests.commands.planted import write
from tests.storage.web import WebServer
from wdsload import kernel

LOADERS = """
import torch, wdsload
from tests.commands.planted import slow_augment, slow_decoder

data = wdsload.Dataset({!r})

def slow_function(): return wdsload.Loader(data.decode().map(slow_augment), 2, threads=1)
def slow_decode(): return data.decode(slow_decoder)
def plain(): return torch.utils.data.DataLoader(range(8), 2, collate_fn=slow_augment)
def mapped(): return wdsload.MapDataset({!r}).decode()
def empty(): return []
def nothing(): pass
def broken(): return 1 / 0
"""
RECIPE = """
import wdsload
from wdsload import transforms as T

def own_op(image): return image
def make(): return wdsload.Dataset({!r}).transform("jpg", T.CenterCrop(8), own_op).batched(1)
"""


@pytest.fixture
def data(tmp_path):
    return write(tmp_path / "data")


@pytest.fixture
def script(tmp_path, data):
    (tmp_path / "loaders.py").write_text(LOADERS.format(str(data), str(data)), "utf-8")
    return tmp_path / "loaders.py"


def test_a_slow_function_is_named_with_every_part(script):
    output = run("profile", f"{script}:slow_function", "--batches", 6)
    for part in ("start-up", "reading", "decoding", "collation", "training step"):
        assert f"\n  {part} " in output
    assert "because of your function slow_augment" in output


def test_a_slow_decode_is_named(script):
    stats = run_json("profile", f"{script}:slow_decode", "--batches", 6, "--batch-size", 2)
    assert (stats["bottleneck"], stats["samples"]) == ("decoding", 12)


def test_a_slow_store_is_named(data):
    with WebServer() as server:
        url = server.put("a.tar", next(data.glob("*.tar")).read_bytes())
        server.intercept = lambda request: time.sleep(0.3 * (request.path == "/a.tar"))
        stats = run_json("profile", url, "--batches", 2, "--batch-size", 12)
    assert stats["bottleneck"] in ("reading", "startup")
    assert stats["seconds"]["reading"] > max(0.5, stats["seconds"]["decoding"])


def test_a_slow_training_step_is_named(data):
    stats = run_json("profile", data, "--batches", 3, "--batch-size", 1, "--step-time", 0.5)
    assert stats["bottleneck"] == "training"


@pytest.mark.parametrize("option", ["threads", "workers"])
def test_options_replace_a_loaders_settings(script, option):
    stats = run_json("profile", f"{script}:slow_function", "--batches", 2, f"--{option}", 2)
    assert {name: stats[name] for name in ("threads", "workers") if stats[name]} == {option: 2}


def test_other_loaders_are_timed_from_outside(script):
    stats = run_json("profile", f"{script}:plain", "--batches", 6)
    assert (stats["bottleneck"], stats["loops"], stats["batches"]) == ("loader", 2, 6)
    assert "3 batches" in run("profile", f"{script}:mapped", "--batches", 3, "--batch-size", 2)


@pytest.mark.parametrize("indexed", [True, False])
def test_any_mixture_of_samples_is_profiled(tmp_path, indexed):
    with wdsload.ShardWriter(tmp_path) as writer:
        for n in range(1, 4):
            writer.write({"jpg": Image.new("RGB", (9 * n, 20)), "seg.png": Image.new("L", (n, 7))})
            writer.write({"png": np.zeros((5, n), np.uint16), "json": {f"k{n}": [n] * n}})
            writer.write({"png": Image.new("RGBA", (n, n)), "txt": "words", "pkl": {n}})
            writer.write({"npy": np.zeros(n), "flac": b"not decoded", "cls": n})
    for path in [] if indexed else list(tmp_path.glob("*.json")):
        path.unlink()
    stats = run_json("profile", tmp_path, "--batches", 2)
    assert (stats["samples"], stats["skipped"], stats["functions"]) == (24, 0, {})
    assert sum(stats["paths"].values()) == 24  # the samples have one image each, on average


def test_the_images_of_shards_are_decoded_and_their_paths_named(tmp_path, monkeypatch):
    monkeypatch.setenv("WDSLOAD_KERNEL", "auto")
    noise = Image.effect_noise((200, 150), 40).convert("RGB")
    with wdsload.ShardWriter(tmp_path) as writer:
        for progressive in (False, False, False, True):
            noise.save(file := io.BytesIO(), "JPEG", progressive=progressive)
            writer.write({"jpg": file.getvalue(), "cls": 0})
    if kernel.is_available():
        expected = {"kernel with entry points": 6, "simplejpeg: progressive": 2}
        assert run_json("profile", tmp_path, "--batches", 2, "--crop", 64)["paths"] == expected
    monkeypatch.setenv("WDSLOAD_KERNEL", "off")
    output = run("profile", tmp_path, "--batches", 2, "--crop", 64)
    assert "simplejpeg: WDSLOAD_KERNEL=off 8 100%" in " ".join(output.split())


def test_transforms_that_ran_as_they_are_are_named(tmp_path):
    wdsload.pack([{"jpg": Image.new("RGB", (16, 16))}], tmp_path / "photos")
    (tmp_path / "recipe.py").write_text(RECIPE.format(str(tmp_path / "photos")), "utf-8")
    output = run("profile", f"{tmp_path / 'recipe.py'}:make", "--batches", 2)
    assert output.partition("ran as ours\n")[2].split("\n\n")[0].split() == ["own_op", "2", "calls"]


def test_bad_samples_are_counted(tmp_path):
    with wdsload.ShardWriter(tmp_path) as writer:
        for content in (Image.new("RGB", (8, 8)), b"no image"):
            writer.write({"jpg": content})
    assert "2 bad samples skipped" in run("profile", tmp_path, "--batches", 2)


def test_plots(data, tmp_path):
    output = run("profile", data, "--batches", 9, "--batch-size", 1, "--plot")
    (lowest,) = [line for line in output.splitlines() if line.startswith(f"{0:>11} |")]
    assert len(lowest.partition("|")[2]) == 9
    run("profile", data, "--batches", 9, "--plot", tmp_path / "waits.png")
    colours = Image.open(tmp_path / "waits.png").convert("RGB").getcolors(1 << 24)
    assert sum(count for count, colour in colours if colour == (255, 127, 14)) > 10_000


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("{script}", 1, "loaders.py:make_loader"),
        ("{script}:absent", 1, "It has: slow_function"),
        ("{script}:nothing", 1, "returned a NoneType"),
        ("{script}:empty", 1, "no batch"),
        ("{script}:broken", 1, "ZeroDivisionError"),
        ("{script}:plain --workers 1", 1, "cannot change a DataLoader"),
        ("{script}:slow_function --batch-size 4", 1, "batched already"),
        ("{script}:plain --crop 8", 2, "opens its own data"),
        ("{data} --plot --json", 2, "give --plot a file"),
        ("{data} --plot waits.txt", 2, ".png"),
        ("{data} --plot {data}/absent/waits.png", 1, "does not exist"),
    ],
)
def test_mistakes_are_explained(script, data, arguments, status, message):
    words = [word.format(script=script, data=data) for word in arguments.split()]
    assert message in run("profile", *words, status=status)


def test_the_command_line_starts_without_torch():
    code = "import sys, wdsload.cli.main; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

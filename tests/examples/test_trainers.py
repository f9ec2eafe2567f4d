"""The examples that put wdsload under other libraries' trainers and models."""

import json
import logging
import os
import re

import numpy as np
import pytest
import torch

import wdsload

pytest.importorskip("timm")

TINY_CLIP = {
    "embed_dim": 16,
    "vision_cfg": {"image_size": 16, "layers": 1, "width": 32, "head_width": 16, "patch_size": 8},
    "text_cfg": {"context_length": 8, "width": 8, "heads": 1, "layers": 1},
}
LEVELS = {"dark": 30, "medium": 130, "bright": 230}


def captioned(count):
    """Each picture is one of 27 colours, which its caption spells out."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        words = rng.choice(list(LEVELS), 3)
        pixels = rng.normal([LEVELS[word] for word in words], 10, (24, 24, 3))
        yield {"jpg": pixels.clip(0, 255).astype(np.uint8), "txt": " ".join(words)}


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine, torch's threads would mostly wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def logging_as_it_was():
    """open_clip sets the level of every logger, and adds handlers."""
    loggers = [logging.root, *map(logging.getLogger, list(logging.root.manager.loggerDict))]
    before = [(logger, logger.level, list(logger.handlers)) for logger in loggers]
    yield
    for logger, level, handlers in before:
        logger.setLevel(level)
        logger.handlers = handlers


def test_open_clips_script_trains_and_validates(tmp_path, logging_as_it_was):
    open_clip = pytest.importorskip("open_clip")
    from examples import with_open_clip

    (tmp_path / "tiny.json").write_text(json.dumps(TINY_CLIP), "utf-8")
    open_clip.add_model_config(tmp_path / "tiny.json")
    wdsload.pack(captioned(330), tmp_path / "train")
    wdsload.pack(captioned(20), tmp_path / "val")
    options = {"train-data": tmp_path / "train", "val-data": tmp_path / "val", "logs": tmp_path}
    options |= {"dataset-type": "webdataset", "model": "tiny", "name": "run", "report-to": ""}
    options |= {"batch-size": 16, "epochs": 3, "lr": 0.003, "warmup": 5, "log-every-n-steps": 1}
    options |= {"device": "cpu", "precision": "fp32", "save-frequency": 0}
    with torch.random.fork_rng():
        with_open_clip.train([f"--{name}={value}" for name, value in options.items()])
    log = (tmp_path / "run" / "out.log").read_text("utf-8")
    losses = [float(loss) for loss in re.findall(r"Train Epoch.* Loss: ([\d.]+)", log)]
    assert len(losses) == 60 and np.mean(losses[-10:]) < 0.6 * losses[0]
    assert log.count("num_samples: 20") == 3


def test_the_timm_loop_learns(tmp_path):
    from examples import with_timm

    right, seen = with_timm.main(["--out", str(tmp_path), "--epochs", "2"])
    assert seen == 33 and right >= 30


def test_a_real_models_scores_drop_the_blank_photos(tmp_path):
    pytest.importorskip("skimage")
    from huggingface_hub import hf_hub_download

    from examples import embed_and_filter

    try:
        hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except OSError:
        if os.environ.get("CI"):
            raise
        pytest.skip("the model cannot be downloaded")
    kept, losses = embed_and_filter.main(["--out", str(tmp_path)])
    assert [sample["__key__"][:5] for sample in kept] == ["photo"] * 32
    assert losses[-1] < 0.05

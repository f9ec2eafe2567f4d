"""Verdicts on made-up timings, for real pipelines."""

import io
from collections import Counter

import pytest
from PIL import Image

import wdsload
from tests.commands.planted import quick_augment, write
from tests.storage.web import WebServer
from wdsload import transforms as T
from wdsload.stream import advice as verdict
from wdsload.stream.advice import Timings, judge


@pytest.fixture
def data(tmp_path):
    return wdsload.Dataset(write(tmp_path / "data"))


def judged(dataset, threads=4, workers=0, **timings):
    usual = {"loops": 1, "batches": 100, "planned": 100, "waiting": 10.0, "training": 1.0}
    return judge(Timings(threads, workers, dataset._recipe, **usual | timings))


def test_start_up_counts_once_an_epoch(data):
    timings = {"startup": 10.0, "waiting": 0.0, "training": 5.0}
    assert judged(data, **timings)[0] == "startup"
    assert judged(data, **timings, planned=10_000)[0] == "training"


def test_start_up_advice_names_its_cause(data):
    timings = {"startup": 10.0, "waiting": 0.1}
    assert "num_workers" in judged(data, 0, 2, **timings)[1]
    assert "num_workers" not in judged(data, **timings)[1]
    filling = {"work": {"reading": 9.0}, "first_reading": 9.0, **timings}
    assert "shuffle buffer" in judged(data.shuffle(), **filling)[1]
    assert judged(data, **filling)[0] == "reading"


def test_epochs_of_one_slow_batch_are_not_start_up(data):
    timings = {"loops": 100, "startup": 10.0, "waiting": 0.0, "work": {"decoding": 39.0}}
    assert judged(data, **timings)[0] == "decoding"


def test_a_cache_is_advised_only_where_it_would_help(data, tmp_path):
    work = {"reading": 10.0, "decoding": 20.0}  # shared by four threads
    name, text = judged(data, work=work)
    assert name == "reading" and "cache" not in text
    with WebServer() as server:
        url = server.put("a.tar", next((tmp_path / "data").glob("*.tar")).read_bytes())
        assert "cache_dir=" in judged(wdsload.Dataset(url), work=work)[1]
        cached = wdsload.Dataset(url, cache_dir=tmp_path / "cache")
        assert "cache_size=" in judged(cached, work=work)[1]


def test_idle_threads_do_not_shift_the_blame_to_reading(data):
    work = {"reading": 1.0, "quick_augment": 20.0}
    assert judged(data.batched(2).map(quick_augment), 32, work=work)[0] == "quick_augment"


def test_decoding_advice_fits_the_data_and_the_stages(data, tmp_path):
    Image.new("RGB", (8, 8)).save(jpeg := io.BytesIO(), "JPEG")
    wdsload.pack([{"jpg": jpeg.getvalue()}], tmp_path / "photos")
    photos, work = wdsload.Dataset(tmp_path / "photos"), {"decoding": 40.0}
    assert ".transform()" in judged(photos.decode(), work=work)[1]
    cropped = judged(photos.transform("jpg", T.CenterCrop(4)).decode(), work=work)[1]
    assert "--shorter-side" in cropped and ".transform()" not in cropped
    assert "--shorter-side" not in judged(data.decode(), work=work)[1]


@pytest.mark.parametrize(
    ("path", "switch", "words"),
    [
        ("kernel with entry points", "auto", "work. Pack smaller"),
        ("kernel", "auto", "`wdsload index` adds"),
        ("simplejpeg: WDSLOAD_KERNEL=off", "off", "slow path (WDSLOAD_KERNEL=off)"),
        ("Pillow: not a plain JPEG", "auto", "most of the images (not a plain JPEG)"),
    ],
)
def test_decoding_advice_fits_the_path_that_most_images_took(
    tmp_path, monkeypatch, path, switch, words
):
    monkeypatch.setenv("WDSLOAD_KERNEL", switch)
    wdsload.pack([{"jpg": Image.new("RGB", (8, 8))}], tmp_path)
    cropped = wdsload.Dataset(tmp_path).transform("jpg", T.CenterCrop(4))
    paths = Counter({"simplejpeg: progressive": 1, path: 9})
    assert words in judged(cropped, work={"decoding": 40.0}, paths=paths)[1]


def test_function_advice_fits_where_it_runs(data):
    work = {"quick_augment": 40.0}
    on_samples = judged(data.map(quick_augment), work=work)[1]
    assert "after .batched()" in on_samples and "num_workers=" in on_samples
    assert "after .batched()" not in judged(data.batched(2).map(quick_augment), work=work)[1]
    assert "plain Python" not in judged(data.map(quick_augment), 0, 2, work=work)[1]


def test_idle_cores_are_pointed_out(data, monkeypatch):
    monkeypatch.setattr(verdict, "share_of_cores", lambda: 8)
    work = {"decoding": 40.0}
    assert "set threads=8" in judged(data, 0, work=work)[1]
    assert "set num_workers=8" in judged(data, 0, 2, work=work)[1]
    assert "cores already" in judged(data, 8, work=work)[1]


def test_the_one_copying_thread_outweighs_shared_work(data):
    work = {"copying": 10.0, "decoding": 30.0}
    assert judged(data, 8, work=work)[0] == "copying"
    assert judged(data, 0, 8, work=work)[0] == "copying"
    assert judged(data, 2, work=work)[0] == "decoding"


def test_waits_that_no_stage_explains_are_not_blamed_on_one(data):
    name, text = judged(data, 0, 2, work={"decoding": 0.1, "reading": 0.2})
    assert name == "overhead" and "batch_size=" in text

import json
import time

import pytest

import wdsload
from tests.commands.planted import DELAY, quick_augment, slow_augment, slow_decoder, stats_of, write
from tests.storage.web import WebServer

every_mode = pytest.mark.parametrize(
    "mode", [{"threads": 2}, {"threads": 0}, {"num_workers": 2}], ids=str
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return wdsload.Dataset(write(tmp_path_factory.mktemp("data"), 24))


def blamed(stats):
    """The bottleneck. A busy machine can be slow to fork, so workers' start-up is let pass."""
    if stats["workers"] and stats["bottleneck"] == "startup":
        work = {name: stats["seconds"][name] for name in ("reading", "decoding", "training")}
        work |= stats["functions"]
        assert stats["seconds"]["startup"] > stats["seconds"]["total"] / 10
        return max(work, key=work.get)
    return stats["bottleneck"]


@every_mode
def test_a_slow_store_is_named(tmp_path, mode):
    with WebServer() as server:
        for path in write(tmp_path, 12, shard_samples=2).glob("s*"):
            server.put(f"data/{path.name}", path.read_bytes())
        dataset = wdsload.Dataset(f"{server.url}/data/shardindex.json").decode().map(quick_augment)
        server.intercept = lambda request: time.sleep(request.path.endswith(".tar"))
        stats = stats_of(dataset, batch_size=2, **mode)
    assert blamed(stats) == "reading"
    assert stats["seconds"]["reading"] >= 0.9


@every_mode
def test_a_slow_decode_is_named(data, mode):
    stats = stats_of(data.decode(slow_decoder).map(quick_augment), batch_size=2, **mode)
    assert blamed(stats) == "decoding"
    assert stats["seconds"]["decoding"] >= 24 * DELAY


@every_mode
def test_a_slow_function_is_named(data, mode):
    dataset = data.decode().map(quick_augment).map_dict(npy=slow_augment)
    stats = stats_of(dataset, batch_size=2, **mode)
    assert blamed(stats) == "slow_augment"
    assert list(stats["functions"]) == ["slow_augment", "quick_augment"]
    assert stats["functions"]["slow_augment"] >= 24 * DELAY


@every_mode
def test_a_slow_training_step_is_named(data, mode):
    with wdsload.Loader(data.decode(), 8, **mode) as loader:
        for _ in loader:  # three times a step that dwarfs any wait so far
            seconds = loader.stats()["seconds"]
            time.sleep(
                max(0.1, 20 * (seconds["startup"] + seconds["waiting"]) - seconds["training"])
            )
        stats = loader.stats()
    assert stats["bottleneck"] == "training"
    assert "The loader is not the bottleneck" in stats["verdict"]


@pytest.mark.parametrize("stage", ["select", "compose", "batch", "collate_fn"])
def test_functions_are_named_wherever_they_stand(tmp_path, stage):
    def slow_generator(values):
        yield from map(slow_augment, values)

    few = wdsload.Dataset(write(tmp_path, 48 if stage == "select" else 12))
    dataset = {
        "select": few.select(slow_augment),
        "compose": few.compose(slow_generator),
        "batch": few.batched(1).map(slow_augment),
        "collate_fn": few.batched(1, collate_fn=slow_augment),
    }[stage]
    stats = stats_of(dataset, threads=0)
    assert stats["bottleneck"] == ("slow_generator" if stage == "compose" else "slow_augment")


def test_stats_add_up_over_loops(data):
    loader = wdsload.Loader(data.decode(), 5)
    assert loader.stats()["bottleneck"] is None
    list(loader), list(loader)
    stats = json.loads(json.dumps(loader.stats()))
    assert (stats["loops"], stats["batches"], stats["samples"]) == (2, 10, 48)
    seconds, waits = stats["seconds"], stats["waits"]
    assert seconds["startup"] == pytest.approx(waits[0] + waits[5])
    assert seconds["total"] == pytest.approx(sum(waits) + seconds["training"])

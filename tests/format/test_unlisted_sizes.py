"""Counted shards on a web server, which cannot list their sizes. A local copy is the oracle."""

import json
from itertools import islice

import pytest

import wdsload
from tests.format.shards import files_in, make_samples, write_tar
from tests.storage.web import WebServer

SHARDS = 120


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("counted")
    for number in range(SHARDS):  # the shards that are asked first are far smaller than the rest
        size = 9 if number < 20 else 1000 * (1 + number % 30)
        write_tar(folder / f"{number:03d}.tar", make_samples(4, f"s{number}-", size))
    counts = {path.name: 4 for path in sorted(folder.glob("*.tar"))}
    (folder / "sizes.json").write_text(json.dumps(counts), "utf-8")
    with WebServer() as web:
        for name, data in files_in(folder).items():
            web.put(f"d/{name}", data)
        yield folder, web


def loader(source, mixed=False, buffer="100kB", **options):
    dataset = wdsload.Dataset(source, rank=1, world_size=8, **options).shuffle(buffer=buffer)
    if mixed:
        dataset = wdsload.mix([dataset, dataset], [1, 2], epoch_size=200)
    return wdsload.Loader(dataset.to_tuple("__key__"), 4, threads=0)


def test_a_rank_asks_about_its_own_shards_only(served):
    folder, web = served
    web.requests.clear()
    remote = loader(f"{web.url}/d")
    assert list(remote) == list(loader(folder))
    remote.state_dict()
    asked = {path for _, path, _ in web.requests if path.endswith(".tar")}
    assert len(asked) <= 16 + SHARDS // 8 + 2


@pytest.mark.parametrize("options", [{"mixed": True}, {"epoch_size": 500, "buffer": "2MB"}])
def test_plans_that_need_every_size_give_the_same_order(served, options):
    folder, web = served
    assert list(loader(f"{web.url}/d", **options)) == list(loader(folder, **options))


def test_a_state_moves_between_the_server_and_a_copy(served):
    folder, web = served
    for saved_on, loaded_on in [(folder, f"{web.url}/d"), (f"{web.url}/d", folder)]:
        loop = iter(first := loader(saved_on))
        assert len(list(islice(loop, 5))) == 5
        (second := loader(loaded_on)).load_state_dict(first.state_dict())
        assert list(second) == list(loop)


def test_choosing_keys_from_many_remote_shards_names_the_way_to_do_it_once(served, caplog):
    folder, web = served
    key = next(iter(wdsload.Dataset(folder)))["__key__"]
    for source, hints in (folder, 0), (f"{web.url}/d", 1):
        assert [s["__key__"] for s in wdsload.Dataset(source).subset(keys=[key])] == [key]
        assert caplog.text.count("save(path)") == hints

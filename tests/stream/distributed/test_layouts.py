"""Equal steps and each sample once, in real torchrun jobs that train a DDP model."""

import os

import pytest

from tests.stream.distributed.launch import torchrun
from tests.stream.distributed.samples import TRAIN, assert_epochs, seen

pytestmark = pytest.mark.xdist_group("layouts")
SHARDS = pytest.mark.parametrize("name", ["single", "train"], ids=["one shard", "five uneven"])
UNCOUNTED = pytest.mark.parametrize("name", ["bare-single", "bare-train", "select"])
BATCH = 4


def forked(kind):
    return pytest.param(kind, marks=pytest.mark.skipif(os.name == "nt", reason="no fork"))


@pytest.fixture(scope="module", params=[2, 3], ids="{} ranks".format)
def job(request, data, tmp_path_factory):
    return torchrun(request.param, "layouts", tmp_path_factory.mktemp("job"), data)


def padding(ranks):
    return sum(step["padding"] for rank in ranks for step in rank)


def population(name):
    return list(range(0, TRAIN, 2 if name == "select" else 1))


@SHARDS
@pytest.mark.parametrize(
    "kind", ["threads", "caller", "workers", "lanes", forked("stock fork, batched")]
)
def test_planned_batches_need_no_padding(job, name, kind):
    ranks = job[f"{name}: {kind}"]
    assert_epochs(ranks, 2)
    assert padding(ranks) == 0
    assert job[f"{name}: {kind}: length"] == [len(rank) // 2 for rank in ranks]


@SHARDS
@pytest.mark.parametrize("kind", ["ones", "stock", forked("stock fork"), "stock spawn"])
def test_single_samples_get_the_least_padding(job, name, kind):
    ranks = job[f"{name}: {kind}"]
    assert_epochs(ranks, 2)
    assert padding(ranks) == 2 * (-TRAIN % len(ranks))


@SHARDS
def test_drop_last_gives_full_batches_only(job, name):
    ranks = job[f"{name}: drop_last"]
    length = TRAIN // (BATCH * len(ranks))
    for rank in ranks:
        assert [len(step["samples"]) for step in rank] == [BATCH] * 2 * length
    first, second = set(seen(ranks, slice(length))), set(seen(ranks, slice(length, None)))
    assert len(first) == len(second) == length * BATCH * len(ranks)
    assert first != second


@SHARDS
def test_threads_do_not_change_the_order(job, name):
    assert job[f"{name}: threads"] == job[f"{name}: caller"]


@pytest.mark.parametrize(
    "case", ["train: threads", "train: workers", "train: ones", "mix", "select: epoch_size, 2"]
)
def test_the_state_is_the_same_on_every_rank(job, case):
    first, *others = [[step["state"] for step in rank] for rank in job[case]]
    assert all(other == first for other in others)
    assert len(set(map(str, first))) == len(first)


def test_the_environment_gives_the_ranks_that_the_process_group_does(job):
    assert_epochs(job["environment only"], 1)
    assert_epochs(job["made early"], 2)
    for before, after in zip(job["environment only"], job["train: threads"], strict=True):
        assert [s["samples"] for s in before] == [s["samples"] for s in after[: len(before)]]


def test_a_mix_has_equal_steps(job):
    assert len({len(rank) for rank in job["mix"]}) == 1
    assert len(seen(job["mix"])) == 2 * 50


def test_a_tensor_parallel_group_sees_the_same_pixels(job):
    first, second, *other_group = job["tensor parallel"]
    assert first == second
    assert_epochs([first, *other_group], 1)


def test_a_bare_dataset_does_not_repeat_an_epoch(job):
    for loops in job["loops"]:
        assert "set_epoch" in loops["error"]
        assert loops["first"] != loops["next"]


@UNCOUNTED
def test_an_uncounted_stream_is_refused_on_every_rank(job, name):
    for error in job[f"{name}: error"] + job[f"{name}: bare error"]:
        assert all(remedy in error for remedy in ("wdsload index", "epoch_size", "even=False"))


@UNCOUNTED
@pytest.mark.parametrize("workers", [0, 2])
def test_epoch_size_gives_an_uncounted_stream_equal_steps(job, name, workers):
    ranks = job[f"{name}: epoch_size, {workers}"]
    for rank in ranks:
        assert [len(step["samples"]) for step in rank] == [BATCH] * (2 * 48 // BATCH // len(ranks))
    assert set(seen(ranks)) <= set(population(name))


@UNCOUNTED
@pytest.mark.parametrize("workers", [0, 2])
def test_uneven_ranks_see_each_sample_once_under_join(job, name, workers):
    ranks = job[f"{name}: join, {workers}"]
    assert seen(ranks) == population(name)
    if name == "bare-train" and not workers:
        assert len({len(rank) for rank in ranks}) > 1


@UNCOUNTED
def test_an_uncounted_stream_resumes_from_the_first_ranks_state(job, name):
    assert job[f"{name}: resumed"] == job[f"{name}: rest"]
    assert all(job[f"{name}: rest"])

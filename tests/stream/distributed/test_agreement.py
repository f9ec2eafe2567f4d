import pytest

from tests.stream.distributed.launch import torchrun
from tests.stream.distributed.samples import TRAIN, assert_epochs, seen


@pytest.fixture(scope="module")
def job(data, tmp_path_factory):
    return torchrun(2, "agreement", tmp_path_factory.mktemp("job"), data)


@pytest.mark.parametrize("what", ["seed", "data", "epoch"])
def test_the_rank_that_comes_second_finds_a_difference(job, what):
    (error,) = filter(None, job[what])
    assert "The ranks disagree" in error and f"{what} is " in error


def test_one_ranks_look_at_a_batch_changes_nothing(job):
    assert_epochs(job["look"], 2)


def test_a_distributed_checkpoint_resumes_with_twice_the_batch(job):
    assert sorted(seen(job["before"]) + seen(job["after"])) == list(range(TRAIN))
    assert job["length"] == [3 + len(job["after"][0])] * 2

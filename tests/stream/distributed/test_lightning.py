import pytest

from tests.stream.distributed.launch import run
from tests.stream.distributed.samples import TRAIN, VAL, assert_epochs, assert_resumed, seen

pytestmark = pytest.mark.xdist_group("lightning")
# An epoch has 5 steps.
CHECKPOINTS = [
    *(f"plain/batch-step={step}" for step in (1, 4, 5, 6, 8, 10)),
    *(f"plain/{moment}-step={step}" for moment in ("validation", "epoch") for step in (5, 10)),
    *(f"no validation/{name}" for name in ("batch-step=5", "batch-step=7", "epoch-step=5")),
    "frequent validation/validation-step=7",
    "frequent validation/batch-step=7",
    "workers/batch-step=7",
]


@pytest.fixture(scope="module")
def job(data, tmp_path_factory):
    return run(2, "under_lightning", tmp_path_factory.mktemp("job"), data, *CHECKPOINTS)


def validated(job, name):
    ranks = [rank["runs"] for rank in job[f"{name}: validations"]]
    return [seen(run) for run in zip(*ranks, strict=True)]


def test_the_example_learns_its_own_data_and_goes_on_from_its_checkpoint(job):
    assert job["accuracy"] == [1.0, 1.0]
    assert [len(rank) for rank in job["example again"]] == [2, 2]  # it saved at step 25 of 27


@pytest.mark.parametrize("setup", ["plain", "no validation", "frequent validation", "workers"])
def test_no_sample_is_lost_or_doubled(job, setup):
    assert_epochs(job[setup], 3)
    assert len(job[setup][0]) == 15


@pytest.mark.parametrize("setup", ["plain", "workers"])
def test_validation_is_whole_after_the_sanity_check(job, setup):
    for rank in job[f"{setup}: validations"]:
        assert [len(check) for check in rank["sanity checks"]] == [2]
    assert validated(job, setup) == [list(range(VAL))] * 3


@pytest.mark.parametrize("checkpoint", CHECKPOINTS)
def test_a_checkpoint_resumes_exactly(job, checkpoint):
    setup, done = checkpoint.partition("/")[0], int(checkpoint.partition("=")[2])
    assert_resumed(job[checkpoint], job[setup], done)
    runs = validated(job, checkpoint)
    assert runs == [list(range(VAL))] * len(runs)
    assert bool(runs) == (setup != "no validation")


@pytest.mark.parametrize(("size", "left", "whole"), [(16, 2, 3), (4, 5, 9)])
def test_another_batch_size_finishes_the_epoch_and_the_next(job, size, left, whole):
    ranks = job[f"batches of {size}"]
    assert len(ranks[0]) == left + whole
    assert sorted(seen(job["plain"], slice(5, 7)) + seen(ranks, slice(left))) == list(range(TRAIN))
    assert seen(ranks, slice(left, None)) == list(range(TRAIN))
    assert validated(job, f"batches of {size}") == [list(range(VAL))] * 2


@pytest.mark.parametrize(
    "name", ["batch-step=4", "batch-step=8", "batch-step=9", "batch-step=11", "epoch-step=9"]
)
def test_a_loader_with_no_length_resumes_exactly(job, name):
    assert_resumed(job[f"no length/{name}"], job["no length"], int(name.partition("=")[2]))
    assert job["warnings"] == [[], []]

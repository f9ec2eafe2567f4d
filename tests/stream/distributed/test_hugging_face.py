"""Accelerate and the Trainer, on two processes."""

import pytest

from tests.stream.distributed.launch import output_of, torchrun
from tests.stream.distributed.samples import TRAIN, assert_epochs, assert_resumed, seen

pytestmark = pytest.mark.xdist_group("hugging face")
# Each checkpoint, and the batches before it. An epoch has 5.
CHECKPOINTS = {
    "accelerate/epoch-0-step-2": 2,
    "accelerate/epoch-0-step-5": 5,
    "accelerate/epoch-1-step-4": 9,
    **{f"{setup}/checkpoint-{n}": n for setup in ("map", "stream") for n in (2, 5, 9)},
    "ragged map/checkpoint-7": 7,
    "accumulate/checkpoint-3": 5,
    "accumulate/checkpoint-4": 7,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("job")


@pytest.fixture(scope="module")
def job(data, folder):
    return torchrun(2, "under_hugging_face", folder, data, *CHECKPOINTS)


def test_the_examples_learn_their_own_data(job, folder):
    assert "epoch 2: 33 of 33 right" in output_of(folder)
    assert job["accuracy"] == [[1.0, 1.0]] * 2


@pytest.mark.parametrize("setup", ["accelerate", "stream", "accumulate", "map"])
def test_no_sample_is_lost_or_doubled(job, setup):
    assert_epochs(job[setup], 3, total=80 if setup == "map" else TRAIN)
    assert len(job[setup][0]) == 15


def test_the_trainer_fills_a_map_datasets_last_step_with_repeats(job):
    first_epoch = seen(job["ragged map"], slice(5))
    assert len(first_epoch) == 80
    assert set(first_epoch) == set(range(TRAIN))


@pytest.mark.parametrize("checkpoint", CHECKPOINTS)
def test_a_checkpoint_resumes_exactly(job, checkpoint):
    assert_resumed(job[checkpoint], job[checkpoint.partition("/")[0]], CHECKPOINTS[checkpoint])


def test_accelerate_leaves_a_loader_alone(job):
    assert job["left alone"] == [True, True]


@pytest.mark.parametrize("case", ["bare", "bare, prepared", "bare in the Trainer"])
def test_a_bare_dataset_is_refused(job, case):
    for error in job[case]:
        assert "wdsload.Loader" in error and "wdsload.MapDataset" in error


def test_the_trainer_resumes_in_mid_epoch_with_twice_the_batch(job):
    rest, last = seen(job["larger"], slice(2)), seen(job["larger"], slice(2, None))
    assert sorted(seen(job["stream"], slice(5, 7)) + rest) == last == list(range(TRAIN))

"""examples/ddp.py, killed in the middle of an epoch and started again."""

import shutil

import pytest
import torch

from tests.stream.distributed.launch import output_of, torchrun
from tests.stream.distributed.samples import TRAIN, assert_epochs, assert_resumed, seen

pytestmark = pytest.mark.xdist_group("ddp")
# The kill comes one step after a checkpoint, so that step is lost and must be taken again.
SAVED, KILLED = 4, 5


def killed_at(step, ranks, folder, data, out, *args):
    def all_wait():
        return len(list(folder.glob("rank-*.json"))) == ranks

    return torchrun(ranks, "ddp_example", folder, data, out, step, *args, kill_when=all_wait)


@pytest.fixture(scope="module")
def first(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    return folder, killed_at(KILLED, 2, folder, data, "killed", "first launch")


def test_it_learns_its_own_data_and_counts_each_validation_sample_once(first):
    lines = [line for line in output_of(first[0]).splitlines() if line.startswith("epoch")]
    assert lines[2] == "epoch 2: 33 of 33 right"
    assert lines[3] == "epoch 0: 33 of 33 right"  # 34 batches of one, the last of them padding


def test_a_killed_job_ends_with_the_same_weights(first, data, tmp_path):
    folder, job = first
    assert_epochs(job["whole"], 2)
    assert job["steps"] == [rank[:KILLED] for rank in job["whole"]]

    out = shutil.copytree(folder / "killed", tmp_path / "out")
    assert_resumed(torchrun(2, "ddp_example", tmp_path, data, out)["steps"], job["whole"], SAVED)
    whole, resumed = (torch.load(path / "checkpoint.pt") for path in (folder / "whole", out))
    assert resumed["loader"] == whole["loader"]
    for name, weights in whole["net"].items():
        assert resumed["net"][name].numpy().tobytes() == weights.numpy().tobytes()


def test_two_ranks_then_three_then_one_see_each_sample_once(first, data, tmp_path_factory):
    folder, job = first
    out = shutil.copytree(folder / "killed", tmp_path_factory.mktemp("moved") / "out")
    three = killed_at(3, 3, tmp_path_factory.mktemp("three"), data, out)["steps"]
    one = torchrun(1, "ddp_example", tmp_path_factory.mktemp("one"), data, out)["steps"]

    epoch = -(-TRAIN // 4)  # in steps, on one rank
    parts = seen(job["steps"], slice(SAVED)), seen(three, slice(2)), seen(one, slice(-epoch))
    assert [len(part) for part in parts] == [32, 24, TRAIN - 56]
    assert sorted(n for part in parts for n in part) == list(range(TRAIN))
    assert seen(one, slice(-epoch, None)) == list(range(TRAIN))

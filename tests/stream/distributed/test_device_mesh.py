"""The example that checkpoints with torch.distributed.checkpoint."""

import pytest

from tests.stream.distributed.launch import torchrun
from tests.stream.distributed.samples import TRAIN


def numbers(steps):
    return [number for step in steps for number in step["samples"]]


def test_a_checkpoint_resumes_on_the_same_mesh_and_on_another(data, tmp_path):
    if not hasattr(pytest.importorskip("torch.distributed.fsdp"), "fully_shard"):
        pytest.skip("the example needs a later torch")
    report = torchrun(2, "on_a_mesh", tmp_path, data)
    whole, other_rank = report["whole"]
    assert whole == other_rank and sorted(numbers(whole)) == list(range(TRAIN))
    assert report["same mesh"] == [whole[5:]] * 2  # the model's scores too
    first, second = report["other mesh"]
    assert len(first) == len(second) > 0
    assert sorted(numbers(whole[:5] + first + second)) == list(range(TRAIN))
    assert all("cannot be split" in error for error in report["precompute"])

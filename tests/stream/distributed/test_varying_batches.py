"""A real job with batches of varying size, killed on two ranks and resumed on three."""

from tests.stream.batching.conftest import documents, shapes  # noqa: F401
from tests.stream.batching.test_promises import flat
from tests.stream.distributed.launch import torchrun


def test_each_sample_comes_once_in_equal_steps(documents, shapes, tmp_path_factory):  # noqa: F811
    two, three = tmp_path_factory.mktemp("two"), tmp_path_factory.mktemp("three")
    arguments = documents, shapes, two / "checkpoint.json"

    def all_wait():
        return len(list(two.glob("rank-*.json"))) == 2

    before = torchrun(2, "varying_batches", two, *arguments, 7, kill_when=all_wait)
    after = torchrun(3, "varying_batches", three, *arguments)
    for kind, samples in {"by length": 700, "bucketed": 230, "packed": 700}.items():
        assert len(set(map(len, after[kind]))) == 1
        assert sorted(flat(before[kind] + after[kind])) == [f"s{n:05d}" for n in range(samples)]

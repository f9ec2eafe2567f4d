"""torchdata's StatefulDataLoader resumes a Dataset exactly."""

import pytest

from tests.stream.data import SPAWNS, numbers, plain
from wdsload import WdsloadError

StatefulDataLoader = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader


@pytest.mark.parametrize("steps", [0, 5, None])
@pytest.mark.parametrize(
    ("source", "workers", "batched"),
    [("hundred", 0, False), ("hundred", 2, True), ("unindexed", 0, True), ("unindexed", 2, False)],
)
def test_a_resume_in_a_later_epoch_is_exact(source, workers, batched, steps, request):
    options = {
        "num_workers": workers,
        "persistent_workers": bool(SPAWNS and workers and steps != 5),
    }

    def loader():
        dataset = numbers(request.getfixturevalue(source)).shuffle(10)
        if batched:
            return StatefulDataLoader(dataset.batched(7), None, **options)
        return StatefulDataLoader(dataset, 7, **options)

    whole = loader()
    first = plain(list(whole))
    loop = iter(whole)
    before = [batch for _, batch in zip(range(99 if steps is None else steps), loop, strict=False)]
    state = whole.state_dict()
    rest = [] if steps is None else [plain(list(loop))]
    expected = [*rest, plain(list(whole))]
    assert plain(before) != first[: len(before)] or not before

    resumed = loader()
    resumed.load_state_dict(state)
    assert [plain(list(resumed)) for _ in expected] == expected


def test_another_number_of_ranks_is_refused(hundred):
    first = StatefulDataLoader(numbers(hundred, rank=0, world_size=2), 5)
    next(iter(first))
    second = StatefulDataLoader(numbers(hundred, rank=0, world_size=3), 5)
    second.load_state_dict(first.state_dict())
    with pytest.raises(WdsloadError, match=r"wdsload\.Loader resumes"):
        iter(second)

"""What becomes of an exception in a stage."""

import gc
import traceback
import weakref

import numpy as np
import pytest
import torch

from wdsload import Dataset, Loader, WdsloadError


def test_what_a_failed_function_held_is_freed_at_once(hundred, caplog):
    held, alive = [], []

    def fails_on_some(sample):
        alive.append(sum(reference() is not None for reference in held))
        scratch = np.ones(10)
        held.append(weakref.ref(scratch))
        try:
            return {"n": 1 / (sample["cls"] % 3)}
        except ZeroDivisionError as error:
            raise ValueError(len(scratch)) from error

    dataset = Dataset(hundred, on_error="skip").decode().map(fails_on_some)
    gc.disable()
    try:
        assert len(list(Loader(dataset, 10, threads=1))) == 10
    finally:
        gc.enable()
    assert len(caplog.records) == 34 and max(alive) == 0


def test_the_traceback_still_leads_to_the_line_that_failed(hundred):
    def invert(sample):
        return 1 / sample["cls"]

    with pytest.raises(WdsloadError) as info:
        list(Dataset(hundred).decode().map(invert))
    assert isinstance(info.value.__cause__, ZeroDivisionError)
    assert 'return 1 / sample["cls"]' in "".join(traceback.format_exception(info.value))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda *_: __import__("a_decoder_that_is_not_installed"), "a_decoder_that_is_not"),
        (lambda *_: np.empty(1 << 60, np.uint8), "ran out of memory"),
        (lambda *_: torch.empty(1 << 60, dtype=torch.uint8), "ran out of memory"),
    ],
)
@pytest.mark.parametrize("verb", ["map", "decode"])
def test_a_missing_package_or_a_lack_of_memory_is_no_bad_sample(
    hundred, verb, function, message, caplog
):
    dataset = getattr(Dataset(hundred, on_error="skip"), verb)(function)
    with pytest.raises(WdsloadError, match=f"'s00000'.*{message}") as info:
        list(Loader(dataset, 4))
    assert "on_error" not in str(info.value) and not caplog.records

"""A map function that makes several samples of one."""

from itertools import pairwise

import pytest

from tests.packing.files import contents, index, samples
from wdsload import WdsloadError, pack


def scans(count):
    return [{"__key__": f"scan{n}", "cls": n} for n in range(count)]


def slices(sample):
    return [{"cls": sample["cls"], "txt": str(z)} for z in range(20)]


def one_is_sliced(sample):
    """The samples that are tried before packing do not include that one."""
    return slices(sample) if sample["__key__"] == "scan199" else sample


def counts(folder):
    return [shard["nsamples"] for shard in index(folder)["shardlist"]]


def test_its_samples_are_shuffled_and_cut_like_any_others(tmp_path, out):
    summary = pack(scans(30), out, map=slices, shard_samples=50, jobs=1)
    found = samples(out)
    assert found == {
        f"scan{n}-{z}": {"cls": b"%d" % n, "txt": b"%d" % z} for n in range(30) for z in range(20)
    }
    assert counts(out) == [50] * 12 and summary.samples == 600
    assert sum(a["cls"] == b["cls"] for a, b in pairwise(found.values())) < 50
    for name, options in {"a": {"jobs": 5}, "b": {"jobs": 2, "processes": True}}.items():
        pack(scans(30), tmp_path / name, map=slices, shard_samples=50, **options)
        assert contents(tmp_path / name) == contents(out)


def test_they_keep_their_order_if_asked_to_and_stay_in_one_split(out):
    pack(scans(30), out, map=slices, split={"val": 0.2}, shuffle=False, jobs=3)
    for split, count in {"train": 24, "val": 6}.items():
        found = samples(out / split)
        own = sorted({int(fields["cls"]) for fields in found.values()})
        assert len(own) == count
        assert list(found) == [f"scan{n}-{z}" for n in own for z in range(20)]


def test_a_list_that_comes_late_starts_the_job_again_and_that_job_can_be_resumed(tmp_path, out):
    def interrupt(stage, done, total):
        if stage == "packing" and total == 219 and done > 100:
            raise KeyboardInterrupt

    options = {"map": one_is_sliced, "shard_samples": 10, "shuffle": False, "jobs": 1}
    assert not pack(scans(200), out, **options).notes
    assert len(samples(out)) == 219 and max(counts(out)) == 10
    assert len(list(out.glob("*.tar"))) == 22
    with pytest.raises(KeyboardInterrupt):
        pack(scans(200), tmp_path / "again", progress=interrupt, **options)
    first = (tmp_path / "again" / "shard-000000.tar").stat()
    pack(scans(200), tmp_path / "again", **options)
    assert (tmp_path / "again" / "shard-000000.tar").stat().st_mtime_ns == first.st_mtime_ns
    assert contents(tmp_path / "again") == contents(out)


def test_bad_inputs_are_skipped_and_repeated_keys_refused(tmp_path, out):
    def some(sample):
        return slices(sample)[: 6 // int(sample["cls"])]

    summary = pack(scans(8), out, map=some, skip_bad=True)
    assert (summary.samples, summary.skipped) == (6 + 3 + 2 + 1 + 1 + 1, 1)
    with pytest.raises(WdsloadError, match="both have the key 'same'"):
        pack(scans(3), tmp_path / "twice", map=lambda s: [s | {"__key__": "same"}] * 2)

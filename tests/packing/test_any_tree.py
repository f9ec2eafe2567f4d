"""For any tree, every data file is packed unchanged or the job is refused."""

import os
import random
from contextlib import suppress
from pathlib import Path

import pytest

from tests.packing.files import samples, tree
from wdsload import WdsloadError, pack
from wdsload.packing.records import Bad
from wdsload.packing.sources.field_folders import open_field_folders
from wdsload.packing.sources.folders import open_folder

SEEDS = 30
SHAPES = [
    [""],
    ["cat/", "dog/"],
    ["train/cat/", "train/dog/", "val/cat/"],
    ["train/", "test/"],
    ["images/", "masks/"],
]
ODD_FOLDERS = ["", "test/", "cat/more/", "cat/masks/", "unlabeled/", "docs/", "train/"]
STEMS = ["a", "b", "cat", "7", "007", "v1", "x y", "jo.smith"]
ENDINGS = [""] * 8 + [".0", ".1", ".seg", ".left", ".right", ".doe", "_mask", "_1", ".0.seg"]
EXTENSIONS = [".jpg"] * 6 + [".png", ".npy", ".wav", ".dcm", ".nii.gz", ".txt", ".json", ""]


def draw_name(draws, folders):
    folder = draws.choice(ODD_FOLDERS if draws.random() < 0.05 else folders)
    stem = draws.choice(STEMS) + draws.choice(ENDINGS)
    return folder + stem + (draws.choice(EXTENSIONS) or "~")


def listed(src, layout):
    """Each sample as the set of its files' names. None for a refusal."""
    try:
        if layout == "fields":
            source = open_field_folders(str(src), False)
        else:
            source = open_folder(str(src), layout, False)
        records = list(source.records)
    except WdsloadError:
        return None
    if not records or any(isinstance(record, Bad) for record in records):
        return None
    return {
        frozenset(Path(file[0]).relative_to(src).as_posix() for file in record.fields.values())
        for record in records
    }


def packed(src, out, layout):
    """The same, from the shards. Each file holds its own name."""
    summary = pack(src, out, layout=layout, jobs=1, entry_points=False)
    assert not summary.notes
    found = [sample for part in summary.parts for sample in samples(out / part.url).values()]
    return {frozenset(s[name].decode() for name in s.keys() - {"cls"}) for s in found}


@pytest.mark.parametrize("layout", ["auto", "classes", "stems", "fields"])
def test_nothing_is_lost_and_more_files_do_not_regroup_the_others(tmp_path, layout):
    compared = 0
    for seed in range(SEEDS):
        draws, src = random.Random(seed), tree(tmp_path / str(seed), {"README.md": "x"})
        folders, names, earlier = draws.choice(SHAPES), set(), set()
        for _ in range(12):
            new = {draw_name(draws, folders) for _ in range(draws.randint(1, 2))}
            if layout == "fields":
                new = {f"{f}/{name.rpartition('/')[2]}" for name in new for f in ("rgb", "gt")}
            tree(src, {name: name for name in new})
            groups = listed(src, layout)
            if groups is None:
                for name in new - names:
                    (src / name).unlink()
                    with suppress(OSError):
                        os.removedirs((src / name).parent)
                continue
            # A document beside class folders describes the data, and is none.
            data = {n for n in names | new if n.count("/") > 1 or not n.endswith(("txt", "json"))}
            data |= {n for n in names | new if n.startswith(("cat/", "dog/", "rgb/", "gt/"))}
            assert data <= set().union(*groups), seed
            # Two photos of one name in a class each get the files that go with that name.
            own = {n for n in names & data if sum(n in group for group in groups) == 1}
            before, after = ({g & own for g in each if g & own} for each in (earlier, groups))
            assert after == before, seed
            compared += bool(earlier)
            names, earlier = names | new, groups
        if earlier and seed % 10 == 0:
            assert packed(src, tmp_path / f"out{seed}", layout) == earlier
    assert compared > SEEDS

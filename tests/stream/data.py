"""Small datasets on disk, and ways to look at what a loader gives."""

import json
import multiprocessing
import shutil
import tarfile
from pathlib import Path

import torch

import wdsload
from tests.transforms.pictures import encoded, picture

# A spawned worker takes seconds to import torch, so tests with many rounds of them make fewer.
SPAWNS = "fork" not in multiprocessing.get_all_start_methods()


def write(folder, count, shard_samples=None, sample=lambda n: {}, first=0):
    """Samples numbered by `cls`, stored in order."""
    with wdsload.ShardWriter(folder, shard_samples=shard_samples) as writer:
        for n in range(first, first + count):
            writer.write({"__key__": f"s{n:05d}", "cls": n, **sample(n)})
    return Path(folder)


def photo(n):
    return {"jpg": encoded(picture(40, 48, seed=n))}


def without_index(folder, copy):
    copy.mkdir()
    for shard in folder.glob("*.tar"):
        shutil.copy(shard, copy)
    return copy


def with_counts_only(folder, copy):
    shutil.copy(folder / "sizes.json", without_index(folder, copy))
    return copy


def flip_bit(folder, member):
    for shard in folder.glob("*.tar"):
        with tarfile.open(shard) as tar:
            if member in tar.getnames():
                data = bytearray(shard.read_bytes())
                data[tar.getmember(member).offset_data] ^= 1
                shard.write_bytes(data)


def numbers(source, **options):
    return wdsload.Dataset(source, **options).decode().to_tuple("cls")


def batches(loader):
    return [batch[0].tolist() for batch in loader]


def seen(loader):
    return [number for batch in batches(loader) for number in batch]


def plain(value):
    if isinstance(value, torch.Tensor):
        return value.tolist()
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))

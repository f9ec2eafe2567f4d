"""Makes and reads small shards for the tests."""

import io
import random
import tarfile

import numpy as np

from wdsload.errors import DamageError
from wdsload.format import Catalog, ShardReader, TarShardWriter, open_catalog
from wdsload.format.index_writing import IndexFile, update_sizes
from wdsload.format.shard import fields_of
from wdsload.format.tar.parser import TarReader
from wdsload.storage import Storage


def make_samples(count, prefix="s", size=700):
    rng = random.Random(prefix)
    return [
        (f"{prefix}{i:05d}", {"bin": rng.randbytes(rng.randrange(size)), "cls": b"%d" % (i % 3)})
        for i in range(count)
    ]


def members_of(samples):
    return [(f"{key}.{field}", data) for key, fields in samples for field, data in fields.items()]


def tar_bytes(members, format=tarfile.PAX_FORMAT, mtime=0):
    """`members` are (name, data) or (name, TarInfo attributes)."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=format, encoding="utf-8") as tar:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.mtime = mtime
            if isinstance(data, dict):
                for attribute, value in data.items():
                    setattr(info, attribute, value)
                data = b""
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return file.getvalue()


def write_tar(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(tar_bytes(members_of(samples)))
    return path


def patch_header(data, start, offset, value):
    """Changes the header at `start`, and mends its checksum."""
    data = bytearray(data)
    data[start + offset : start + offset + len(value)] = value
    data[start + 148 : start + 156] = b" " * 8
    data[start + 148 : start + 156] = b"%06o\0 " % sum(data[start : start + 512])
    return bytes(data)


def write_shard(path, samples, builders=()):
    with TarShardWriter(Storage(), str(path), builders) as writer:
        for key, fields in samples:
            writer.add(key, fields)
    return writer.shard


def write_dataset(folder, *sample_lists, classes=None, shuffled=False, extra=None, builders=()):
    shards = [
        write_shard(folder / f"part-{i}.tar", s, builders) for i, s in enumerate(sample_lists)
    ]
    fields = dict.fromkeys(f for samples in sample_lists for _, fields in samples for f in fields)
    facts = {"fields": list(fields), "classes": classes, "shuffled": shuffled, "extra": extra}
    IndexFile(Storage(), str(folder)).replace_by(Catalog.of(shards, **facts))
    update_sizes(Storage(), str(folder))
    return shards


def files_in(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }


def plain(samples):
    return [s if isinstance(s, DamageError) else (s["__key__"], fields_of(s)) for s in samples]


def parse(data, chunk=1 << 20, **options):
    chunks = (data[i : i + chunk] for i in range(0, len(data), chunk))
    return plain(TarReader(chunks, "shard.tar", **options).samples())


def scan(source):
    reader = ShardReader(Storage())
    shards = open_catalog(source, reader.storage).shards
    return plain(sample for shard in shards for group in reader.scan(shard) for sample in group)


def read(shard, rows=None, reader=None):
    rows = np.arange(shard.samples) if rows is None else np.array(rows, np.int64)
    return plain((reader or ShardReader(Storage())).read(shard, rows))


def flip(path, offset, bit=0):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1 << bit
    path.write_bytes(data)


class RecordingStorage(Storage):
    def __init__(self):
        super().__init__()
        self.reads = []

    def read(self, url, start, stop, **options):
        self.reads.append((url, start, stop))
        return super().read(url, start, stop, **options)

    def read_with(self, read, url, ranges, size):
        self.reads += [(url, *each) for each in ranges]
        return super().read_with(read, url, ranges, size)

    def read_ranges(self, url, ranges, **options):
        return [self.read(url, *each, **options) for each in ranges]

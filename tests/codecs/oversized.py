"""Reads small files that claim to be huge, under a memory cap. Prints each error and its time."""

import gzip
import io
import json
import resource
import struct
import sys
import time
import zipfile
import zlib

import nibabel
import psutil
import torch

import wdsload
from tests.codecs.files import chunk, noise, tiff
from wdsload.codecs.encode import encode_field

MB = 1 << 20


def deflated_zeros(megabytes):
    """Raw deflate data, made by repeating one flushed block."""
    packer = zlib.compressobj(wbits=-15)
    block = packer.compress(bytes(MB)) + packer.flush(zlib.Z_FULL_FLUSH)
    return block * megabytes + packer.flush()


def one_gzip(megabytes):
    size = struct.pack("<II", 0, megabytes * MB % 2**32)
    return gzip.compress(b"")[:10] + deflated_zeros(megabytes) + size


def deflated_zip(name, megabytes):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(name, deflated_zeros(megabytes))
        member = archive.getinfo(name)
        member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, megabytes * MB
    return stream.getvalue()


def npy(descr, shape, version=1):
    text = repr({"descr": descr, "fortran_order": False, "shape": shape}).encode()
    size = len(text).to_bytes(2 if version == 1 else 4, "little")
    return b"\x93NUMPY" + bytes([version, 0]) + size + text


def torch_file(value):
    stream = io.BytesIO()
    torch.save(value, stream)
    return stream.getvalue()


def files():
    repeated = [torch.zeros(1000)]
    for _ in range(40):
        repeated = [repeated, repeated]
    header = nibabel.Nifti1Header()
    header.set_data_shape((30000, 30000, 30000))
    png = chunk(b"IHDR", struct.pack(">IIBBBBB", 10**5, 10**5, 8, 2, 0, 0, 0)) + chunk(b"IDAT", b"")
    bands = tiff(noise(77, 77, 9), photometric="minisblack", planarconfig="contig")
    return {
        "one.txt.gz": one_gzip(2000),
        "joined.txt.gz": gzip.compress(bytes(MB)) * 2000,
        "view.pt": torch_file({"a": torch.zeros(1).expand(10**6, 10**6)}),
        "repeated.pt": torch_file(repeated),
        "deflated.pt": deflated_zip("archive/data/0", 2000),
        "npz": deflated_zip("a.npy", 2000),
        "void.npy": npy("|V0", (10**15,)),
        "short.npy": npy("<f4", (10**15,)),
        "v3.npy": npy("<f4", (10**10,), 3),
        "900.json": b"[" * 900 + b"]" * 900,
        "endless.json": b'{"a":' * 10**6,
        "mp": b"\x91" * 900 + b"\x00",
        "nii": header.binaryblock + bytes(99),
        "png": b"\x89PNG\r\n\x1a\n" + png,
        "tif": bands.replace(struct.pack("<II", 1, 77), struct.pack("<II", 1, 13000)),
    }


def main(folder):
    sources = files()
    for field, data in sources.items():
        copies = 8 if field == "one.txt.gz" else 1
        wdsload.pack([{field: data}] * copies, f"{folder}/{field}")
    wdsload.pack([{"mp": encode_field("mp", 1)}], f"{folder}/warm")
    list(wdsload.Loader(wdsload.Dataset(f"{folder}/warm").decode(), 8, threads=2))
    cap = psutil.Process().memory_info().data + 500 * 10**6
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    results = {}
    for field in sources:
        started = time.process_time()
        try:
            list(wdsload.Loader(wdsload.Dataset(f"{folder}/{field}").decode(), 8, threads=2))
        except wdsload.WdsloadError as error:
            results[field] = str(error), round(time.process_time() - started, 2)
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main(sys.argv[1])

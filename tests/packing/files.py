"""Sources to pack, and reading the result with nothing but json and tarfile."""

import io
import json
import os
import shlex
import tarfile

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from wdsload import WdsloadError, pack
from wdsload.cli.pack import main


def picture(width=48, height=32, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def encoded(image, kind="JPEG", **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def jpeg(seed=0, width=48, height=32, **options):
    return encoded(picture(width, height, seed), **options)


def exif(turn):
    tags = Image.Exif()
    tags[0x0112] = turn
    return tags


def opened(data):
    return Image.open(io.BytesIO(data))


def tree(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return root


def photos(root, count=24, classes=("cat", "dog")):
    return tree(root, {f"{classes[n % len(classes)]}/{n:03}.jpg": jpeg(n) for n in range(count)})


def index(folder):
    return json.loads((folder / "shardindex.json").read_text(encoding="ascii"))


def classes(folder):
    return index(folder)["wdsload"]["classes"]


def samples(folder):
    """Key to fields, in stored order."""
    found = {}
    for entry in index(folder)["shardlist"]:
        with tarfile.open(folder / entry["url"]) as tar:
            for member in tar:
                place, slash, name = member.name.rpartition("/")
                stem, _, field = name.partition(".")
                sample = found.setdefault(place + slash + stem, {})
                assert field not in sample
                sample[field] = tar.extractfile(member).read()
    assert len(found) == sum(entry["nsamples"] for entry in index(folder)["shardlist"])
    return found


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def wds_pack(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def suggestions(source, dest, match=None, **options):
    """Packs what must be refused. Gives the arguments of each command that the message offers."""
    with pytest.raises(WdsloadError, match=match) as refusal:
        pack(source, dest, **options)
    assert not dest.exists()
    lines = [line for line in str(refusal.value).splitlines() if line.startswith("  wds-pack ")]
    commands = [shlex.split(line, posix=os.name != "nt")[1:] for line in lines]
    return [[word.strip('"') for word in command] for command in commands]


def follow(arguments):
    result = wds_pack(*arguments)
    assert result.exit_code == 0, result.output

"""Builds the portable C another way, and compares its bytes with those of this machine's build."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.fuzz.kernel import seeds
from tools.photos import jpegs_in, photo

_HERE = Path(__file__).parent
_SOURCES = _HERE.parents[1] / "wdsload" / "kernel" / "c"
_FLAGS = (
    "-std=c11",
    "-O3",
    "-ffp-contract=off",
    "-Wall",
    "-Wextra",
    "-Wconversion",
    "-Wshadow",
    "-Werror",
)
# How to compile, and what to run the program with.
_BUILDS = {
    "clang": (["clang", "-DWITHOUT_AVX2"], []),
    "clang-avx2": (["clang"], []),
    "aarch64": (["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64"]),
}


def output_of(compiler: list[str], runner: list[str], files: list[Path], folder: Path) -> bytes:
    sources = [path for path in _SOURCES.glob("*.c") if not path.name.startswith("module")]
    program = folder / "crops"
    options = [*_FLAGS, f"-I{_SOURCES}", f"-o{program}"]
    subprocess.run([*compiler, *options, _HERE / "crops.c", *sources], check=True)
    return subprocess.check_output([*runner, program, *files])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.portability", description=__doc__)
    parser.add_argument("builds", nargs="+", choices=list(_BUILDS))
    parser.add_argument("--images", type=Path, metavar="DIR", help="also try these JPEG files")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number, data in enumerate([*seeds(), *(photo(0, number) for number in range(10))]):
            (folder / f"{number}.jpg").write_bytes(data)
        files = jpegs_in(folder) + (jpegs_in(arguments.images) if arguments.images else [])
        expected = output_of(["cc"], [], files, folder)
        for build in arguments.builds:
            if not expected or output_of(*_BUILDS[build], files, folder) != expected:
                sys.exit(f"{build}: the bytes differ from those of this machine's build.")
            print(f"{build}: the same {len(expected):,} bytes, from {len(files)} JPEG files")


if __name__ == "__main__":
    main()

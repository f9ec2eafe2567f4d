"""Runs the demo, an example and the tests in a Windows Python under Wine.

python -m tools.wine                     all three
python -m tools.wine tests/storage -x    only pytest, with these arguments
python -m tools.wine --python SCRIPT     only Python, with the arguments that follow

It needs wine, micromamba, uv and mingw-w64, which cross-builds the C kernel. The Windows Python
is kept in .venv-windows/, and is brought up to date when pyproject.toml changes. MinIO and Azurite
run outside Wine, if they are on PATH, and the Windows clients reach them on 127.0.0.1.
"""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tools.bucket import PROGRAM_OF, Bucket, is_installed, port_variable

ROOT = Path(__file__).parents[1]
HOME = ROOT / ".venv-windows"
PYTHON = HOME / "python"
TOOLS = HOME / "tools"  # cjpeg, jpegtran and ffmpeg, apart from the DLLs of Python's packages
KERNEL = ROOT / "wdsload" / "kernel" / "_native.pyd"
_COMPILER = "x86_64-w64-mingw32-gcc"
_VERSION = "3.11"
_RUNTIMES = "ucrtbase,vcruntime140,vcruntime140_1,msvcp140"
_NO_WINDOWS_WHEEL = "cbor"  # its C is optional, so the Linux build serves
# Every wheel that is written in Rust imports this function, and Wine 8 lacks it.
_PROCESS_PRNG = b"""
unsigned char SystemFunction036(void *, unsigned long);
__declspec(dllexport) int ProcessPrng(void *out, unsigned long long size) {
    return SystemFunction036(out, size);
}
"""
_PROGRAMS = {
    "wine": "apt-get install --no-install-recommends wine wine64",
    "micromamba": "see https://mamba.readthedocs.io",
    "uv": "pip install uv",
    _COMPILER: "apt-get install --no-install-recommends gcc-mingw-w64-x86-64-win32",
}


def install() -> None:
    for program, how in _PROGRAMS.items():
        if not _find(program):
            sys.exit(f"{program} is not installed ({how}).")
    for prefix, package in (PYTHON, f"python={_VERSION}"), (TOOLS, "libjpeg-turbo"):
        if not (prefix / "Library" / "bin").exists():
            _run(
                *("micromamba", "create", "--quiet", "--yes", "--prefix", prefix),
                *("--platform", "win-64", "--channel", "conda-forge", package),
                environment={"CONDA_OVERRIDE_WIN": "10"},
            )
    project, installed = ROOT / "pyproject.toml", HOME / "installed.toml"
    if not installed.exists() or installed.read_bytes() != project.read_bytes():
        (HOME / "excluded.txt").write_text(_NO_WINDOWS_WHEEL, encoding="utf-8")
        # Unlike pip, uv can choose dependencies for another platform than its own.
        uv = (_find("uv"), "pip", "install", "--quiet", "--python", sys.executable)
        target = ("--target", PYTHON / "Lib" / "site-packages")
        windows = ("--python-platform", "x86_64-pc-windows-msvc", "--python-version", _VERSION)
        _run(
            *(*uv, *target, *windows, "--requirements", project, "--extra", "test"),
            *("--excludes", HOME / "excluded.txt"),
        )
        _run(*uv, *target, _NO_WINDOWS_WHEEL, "pip")  # a test builds a wheel with pip
        _run(*uv, "--target", TOOLS, *windows, "imageio-ffmpeg")  # one static ffmpeg.exe
        for ffmpeg in TOOLS.glob("imageio_ffmpeg/binaries/*.exe"):
            shutil.copy(ffmpeg, TOOLS / "Library" / "bin" / "ffmpeg.exe")
        shutil.copy(project, installed)
    if not (library := PYTHON / "bcryptprimitives.dll").exists():
        (HOME / "prng.c").write_bytes(_PROCESS_PRNG)
        _run(_COMPILER, "-shared", "-o", library, HOME / "prng.c", "-ladvapi32")
    if not (HOME / "wine").exists():
        _run("wine", "wineboot", "--init", environment=_wine_environment())
        _run("wine", "winecfg", "-v", "win10", environment=_wine_environment())


def build_kernel() -> None:
    sources = sorted((KERNEL.parent / "c").iterdir())
    if not KERNEL.exists() or KERNEL.stat().st_mtime < max(s.stat().st_mtime for s in sources):
        _run(
            *(_COMPILER, "-std=c11", "-O3", "-shared", "-static-libgcc", "-o", KERNEL),
            *("-DPy_LIMITED_API=0x030B0000", "-DMS_WIN64", f"-I{PYTHON / 'include'}"),
            *(source for source in sources if source.suffix == ".c"),
            PYTHON / "python3.dll",
        )


def windows_python(*arguments: str) -> int:
    """Its exit status. Output goes through a pipe, as Wine cannot hand Python a Unix file."""
    with subprocess.Popen(
        ["wine", str(PYTHON / "python.exe"), *arguments],
        cwd=ROOT,
        env=os.environ | _wine_environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        bufsize=0,
    ) as process:
        while process.stdout and (output := process.stdout.read(1 << 16)):
            sys.stdout.buffer.write(output)
            sys.stdout.flush()
    return process.returncode


def run_tests(arguments: list[str]) -> int:
    # Spawning a worker takes several times as long as on Linux.
    options = "-o", "timeout=3000", "-n", "2", "--dist", "loadfile"
    with contextlib.ExitStack() as servers:
        for kind in filter(is_installed, PROGRAM_OF):
            os.environ[port_variable(kind)] = str(servers.enter_context(Bucket(kind)).port)
        return windows_python("-m", "pytest", *options, *arguments)


def _wine_environment() -> dict[str, str]:
    folders = PYTHON, PYTHON / "Library" / "bin", TOOLS / "Library" / "bin"
    return {
        "WINEPREFIX": str(HOME / "wine"),
        "WINEDEBUG": "-all",
        # NumPy and torch need Microsoft's own runtimes. Without Mono, Gecko and its debugger, Wine
        # offers no download, and a crashed process ends. Its mount manager slows every import.
        "WINEDLLOVERRIDES": f"{_RUNTIMES}=n,b;mscoree,mshtml,winedbg.exe,mountmgr.sys=",
        "WINEPATH": ";".join(map(_windows_path, folders)),
        "KMP_AFFINITY": "disabled",  # torch's OpenMP asks for something that Wine lacks
        "HF_HUB_ETAG_TIMEOUT": "10",  # the default; a very long one, inherited, overflows a socket
        "PYTHONPATH": _windows_path(ROOT),
        "PYTHONUNBUFFERED": "1",
        "PYTHONDONTWRITEBYTECODE": "",  # or each worker would compile torch anew
    }


def _windows_path(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


def _find(program: str) -> str:
    return shutil.which(program) or shutil.which(program, path=Path(sys.executable).parent) or ""


def _run(*command: str | Path, environment: dict[str, str] | None = None) -> None:
    if subprocess.call(command, cwd=ROOT, env=os.environ | (environment or {})):
        sys.exit(f"{Path(command[0]).name} failed, so Windows Python is not ready.")


def main() -> int:
    arguments = sys.argv[1:]
    install()
    build_kernel()
    if arguments[:1] == ["--python"]:
        return windows_python(*arguments[1:])
    if not arguments:
        for example in ("examples/demo.py", "examples/scans_from_csv.py"):
            if status := windows_python(example):
                return status
    return run_tests(arguments)


if __name__ == "__main__":
    sys.exit(main())

"""Installs the other loaders, each in an environment of its own: `python -m tools.bench.peers`.

Each environment sees this one's packages too, so all share one torch and one simplejpeg.
"""

import argparse
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tools.bench.harness import SCRATCH

PACKAGE_OF = {
    "dali": "nvidia-dali-cuda120",
    "litdata": "litdata",
    "lhotse": "lhotse",
}
_VERSION_FILE = "peer-version"  # written last, so a broken installation counts as none


def python_of(peer: str, scratch: Path) -> Path:
    program = "Scripts/python.exe" if os.name == "nt" else "bin/python"
    return scratch / "peers" / peer / program


def version_of(peer: str, scratch: Path) -> str | None:
    """None if the peer is not installed."""
    path = scratch / "peers" / peer / _VERSION_FILE
    return path.read_text(encoding="utf-8").strip() if path.exists() else None


def install(peer: str, scratch: Path) -> None:
    folder, python = scratch / "peers" / peer, python_of(peer, scratch)
    venv.create(folder, clear=True, symlinks=os.name != "nt")
    packages = _printed(python, "import sysconfig; print(sysconfig.get_path('purelib'))")
    Path(packages, "shared.pth").write_text(sysconfig.get_path("purelib"), encoding="utf-8")
    pip = [str(python), "-m", "pip", "--disable-pip-version-check"]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", PACKAGE_OF[peer]], check=True)
    ask = f"from importlib.metadata import version; print(version({PACKAGE_OF[peer]!r}))"
    (folder / _VERSION_FILE).write_text(_printed(python, ask), encoding="utf-8")


def _printed(python: Path, code: str) -> str:
    return subprocess.check_output([str(python), "-c", code], text=True).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description="Installs the loaders to measure against.")
    parser.add_argument("peers", nargs="*", help=f"of {', '.join(PACKAGE_OF)}; default: all")
    peers = parser.parse_args().peers or list(PACKAGE_OF)
    if unknown := set(peers) - set(PACKAGE_OF):
        parser.error(f"no such peer: {', '.join(sorted(unknown))}")
    failed = []
    for peer in peers:
        try:
            if not version_of(peer, SCRATCH):
                install(peer, SCRATCH)
            print(peer, version_of(peer, SCRATCH), flush=True)
        except subprocess.CalledProcessError:
            failed.append(peer)
    if failed:
        sys.exit(f"Could not install {', '.join(failed)}. The benchmarks will skip them.")


if __name__ == "__main__":
    main()

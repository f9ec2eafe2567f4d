"""An install from the sdist has the C kernel, and works without it where there is no compiler."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ASK = "from wdsload import kernel; print(kernel.__file__, kernel.why_unavailable())"

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler named cc")


def python(*arguments, cwd, **variables):
    environment = os.environ | {"WDSLOAD_KERNEL": "auto"} | variables
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    built = shutil.ignore_patterns("*.so", "*.pyd", "__pycache__")
    shutil.copytree(ROOT / "wdsload", source / "wdsload", ignore=built)
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    python("-c", "from setuptools import build_meta; build_meta.build_sdist('dist')", cwd=source)
    return next(source.glob("dist/*.tar.gz"))


def build_wheel(sdist, folder, **variables):
    options = "--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"
    return python("-m", "pip", "wheel", *options, sdist, cwd=folder, **variables)


@pytest.mark.parametrize(("compiler", "answer"), [("cc", "None"), ("false", "is not built")])
def test_the_kernel_is_built_if_it_can_be(compiler, answer, sdist, tmp_path):
    built = build_wheel(sdist, tmp_path, CC=compiler)
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert not [name for name in wheel.namelist() if name.endswith((".c", ".h"))]
        wheel.extractall(tmp_path)
    asked = python("-c", ASK, cwd=tmp_path)
    assert asked.stdout.startswith(str(tmp_path)) and asked.stdout.strip().endswith(answer)
    assert ("slow path" in asked.stderr) == (compiler == "false")


def test_asking_for_the_kernel_makes_a_failed_build_an_error(sdist, tmp_path):
    built = build_wheel(sdist, tmp_path, CC="false", WDSLOAD_KERNEL="on")
    assert built.returncode and "wdsload.kernel._native" in built.stdout + built.stderr

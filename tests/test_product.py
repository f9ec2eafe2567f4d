"""The demo, and the package as it is installed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.test_docs import code_of
from tests.transforms.pictures import picture

ROOT = Path(__file__).parent.parent


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_demo_learns():
    output = run(sys.executable, ROOT / "examples" / "demo.py")
    held_out, chance = map(int, re.search(r"(\d+)% held out; chance is (\d+)%", output).groups())
    assert held_out > 3 * chance


def test_an_installed_wheel_runs_the_readme_outside_the_checkout(tmp_path):
    source, target = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(ROOT / "wdsload", source / "wdsload")
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    pip = sys.executable, "-m", "pip"
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--no-index", "-w", tmp_path, source)
    run(*pip, "install", "--no-deps", "--no-index", "--target", target, *tmp_path.glob("*.whl"))
    assert (target / "wdsload" / "py.typed").exists()

    (tmp_path / "photos" / "dog").mkdir(parents=True)
    picture(50, 60).save(tmp_path / "photos" / "dog" / "a.jpg")
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(target)}}
    run(target / "bin" / "wds-pack", "photos", "data/train", **options)
    example = next(code for kind, code in code_of(ROOT / "README.md") if kind == "python")
    output = run(sys.executable, "-c", f"{example}\nprint(wdsload.__file__)", **options)
    assert str(target) in output

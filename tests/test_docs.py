"""The code in the README and the docs runs as it is written."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

import wdsload
from tests.transforms.pictures import picture
from wdsload import transforms

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"(<!-- not run: .*? -->\n+)?^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def code_of(page):
    blocks = BLOCK.findall(page.read_text("utf-8"))
    return [(kind, code) for skip, kind, code in blocks if kind in ("python", "bash") and not skip]


@pytest.fixture
def one_torch_thread():
    """On a busy machine, torch's threads spend the time waiting for each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("page", [p for p in PAGES if code_of(p)], ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch, one_torch_thread):
    if not shutil.which("bash") and any(kind == "bash" for kind, _ in code_of(page)):
        pytest.skip("the page has commands for a POSIX shell")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for number in range(24):
        folder = tmp_path / "photos" / ["bird", "cat", "dog"][number % 3]
        folder.mkdir(parents=True, exist_ok=True)
        picture(96, 128, seed=number).save(folder / f"{number}.jpg")
    if page.name not in ("README.md", "tutorial.md"):  # which pack them themselves
        wdsload.pack("photos", "data/train")

    names = {"__name__": "page"}
    for kind, code in code_of(page):
        if kind == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            done = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
            assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """Each as a file and an anchor, which may be empty."""
    links = re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text("utf-8"))
    )
    return [((page.parent / (name or page.name)).resolve(), anchor) for name, anchor in links]


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "examples" / "README.md"], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for target, anchor in links_of(page):
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), f"{target.name}#{anchor}"


def test_the_readme_leads_to_every_page_for_users():
    linked = {target for target, _ in links_of(ROOT / "README.md")}
    assert not {page.resolve() for page in ROOT.glob("docs/*.md")} - linked


def test_the_tutorial_maps_each_argument_of_a_dataloader():
    tutorial = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
    table = tutorial.partition("## Each DataLoader argument")[2]
    mapped = " ".join(re.findall(r"^\| (.+?) \|", table, re.MULTILINE))
    for name in inspect.signature(DataLoader.__init__).parameters.keys() - {"self"}:
        assert re.search(rf"`{name}\b", mapped), name


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    classes = wdsload.Dataset, wdsload.Loader, wdsload.MapDataset
    methods = [
        name
        for kind in classes
        for base in kind.__mro__
        if base.__module__.startswith("wdsload")
        for name in vars(base)
        if not name.startswith("_")
    ]
    for name in [*wdsload.__all__, *transforms.__all__, *methods]:
        assert re.search(rf"`[\w.]*\b{name}\b", reference), name

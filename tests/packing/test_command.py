import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.packing.files import encoded, jpeg, picture, samples, tree, wds_pack
from wdsload import pack
from wdsload.cli.pack import main
from wdsload.codecs.encode import encode_field

NO_TORCH = """
import sys, wdsload
from wdsload.cli.pack import main

main(["--help"], standalone_mode=False)
main([sys.argv[1], sys.argv[2], "--shorter-side=16", "--check-images"], standalone_mode=False)
wdsload.pack(sys.argv[2], sys.argv[3], jobs=4, shard_samples=5)
with wdsload.ShardWriter(sys.argv[3], append=True) as writer:
    writer.write({"npy": [1, 2], "json": {}, "cls": 1})
assert "torch" not in sys.modules
"""


def test_a_plain_script_packs_without_torch(pets, out, tmp_path):
    script = tree(tmp_path, {"script.py": NO_TORCH}) / "script.py"
    subprocess.run([sys.executable, script, pets, tmp_path / "first", out], check=True)
    assert len(samples(out)) == 25


@pytest.mark.parametrize(
    ("files", "printed"),
    [
        ({"a/1.jpg": jpeg(), "b/1.png": encoded(picture(), "PNG")}, "[2, 3, 224, 224]"),
        ({"1.jpg": jpeg(), "1.txt": "hi"}, "'txt': 'str'"),
        ({"1.npy": encode_field("npy", np.ones(2))}, "'npy': 'ndarray'"),
        ({"1.mp3": "x", "1.pkl": "x"}, "'mp3': 'bytes'"),
    ],
)
def test_the_summary_ends_with_code_that_runs(src, tmp_path, capsys, files, printed):
    result = wds_pack(tree(src, files), tmp_path / "it's [é]")
    exec(result.stdout.partition("Read it with:")[2], {})
    assert printed in capsys.readouterr().out


def test_a_dry_run_shows_the_columns_and_writes_nothing(src, out):
    tree(src, {"a.npy": "x", "m.csv": "id,t1,age\n007,a.npy,3\n"})
    result = wds_pack(src / "m.csv", out, "--dry-run")
    for line in ("column id: the key", "field t1.npy", "007: t1.npy = ", '{"age": 3}', "1 sample "):
        assert line in result.output
    assert result.exit_code == 0 and not out.exists()


@pytest.mark.parametrize("flags", [[], ["--dry-run", "--skip-bad"], ["--skip-bad"]])
def test_data_cannot_steer_the_terminal(src, out, flags):
    nasty = "[red]\x1b]0;x\x07\u202e"
    rows = f"image,label\na.jpg,{nasty}\na.jpg,b\n{nasty}.jpg,b\n"
    output = wds_pack(tree(src, {"a.jpg": jpeg(), "m.csv": rows}) / "m.csv", out, *flags).output
    assert "[red]" in output
    assert output.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--split=val"], "NAME=SHARE"), (["--split=val=x"], "a number"), (["--map=f"], "file.py")],
)
def test_a_bad_flag(pets, out, flags, message):
    result = wds_pack(pets, out, *flags)
    assert result.exit_code and message in result.output


def test_split_flags(pets, out):
    wds_pack(pets, out, "--split", "val=25%,test=0.25")
    assert [len(samples(out / name)) for name in ("train", "val", "test")] == [12, 6, 6]


def test_the_manual_has_every_flag_and_keyword():
    manual = (Path(__file__).parents[2] / "docs" / "packing.md").read_text(encoding="utf-8")
    flags = [max(option.secondary_opts or option.opts, key=len) for option in main.params]
    assert [flag for flag in flags if flag[0] == "-" and flag not in manual] == []
    own = set(inspect.signature(pack).parameters) - {option.name for option in main.params}
    assert [name for name in own if f"`{name}" not in manual] == []

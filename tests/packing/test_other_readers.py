"""Hugging Face reads the folders that we write."""

import json
import os
import subprocess
import sys

from tests.packing.files import contents, photos, tree
from wdsload import ShardWriter, pack

LOAD = """
import json, sys, datasets

found = {}
for folder in sys.argv[1:]:
    splits = datasets.load_dataset(folder).items()
    found[folder] = {name: len(part) for name, part in splits if "jpg" in part.column_names}
found["files"] = len(datasets.load_dataset("webdataset", data_files="three/*.tar", split="train"))
print(json.dumps(found))
"""


def test_load_dataset_reads_every_sample_of_every_split(tmp_path):
    src = photos(tmp_path / "src", 12)
    pack(src, tmp_path / "one")
    pack(src, tmp_path / "three", shard_samples=4)
    pack(src, tmp_path / "split", shard_samples=3, split={"val": 0.25, "held-out": 0.25})
    pack(src, tree(tmp_path / "changed", {"README.md": "# Mine\n"}))
    pack(src, tmp_path / "changed", overwrite=True, shard_samples=6)
    pack(src, tmp_path / "changed", append=True, key_prefix="again/")
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": str(tmp_path / "hf")}
    command = [sys.executable, "-c", LOAD, "one", "three", "split", "split/val", "changed"]
    run = subprocess.run(command, cwd=tmp_path, env=os.environ | offline, capture_output=True)
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout) == {
        "one": {"train": 12},
        "three": {"train": 12},
        "split": {"train": 6, "held_out": 3, "val": 3},
        "split/val": {"train": 3},
        "changed": {"train": 24},
        "files": 12,
    }
    assert contents(tmp_path / "changed")["README.md"] == b"# Mine\n"


def test_the_users_own_configuration_stays_in_force(tmp_path):
    card, config = "---\nconfigs:\n- config_name: mine\n---\n", "pretty_name: Mine\n"
    for folder in tree(tmp_path / "a", {"README.md": card}), tmp_path / "b":
        tree(tmp_path / "b", {".huggingface.yaml": config})
        with ShardWriter(folder) as writer:
            writer.write({"cls": 1})
    assert ".huggingface.yaml" not in contents(tmp_path / "a")
    assert contents(tmp_path / "b")[".huggingface.yaml"] == config.encode()

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.packing.files import contents, tree
from wdsload import pack


def test_ray_gives_the_bytes_of_one_process(pets, out, tmp_path):
    pack(pets, tmp_path / "alone", shard_samples=5, quality=70, jobs=1)
    # With this file, Ray has no need to ask which cloud it is on.
    home = tree(tmp_path / "home", {"ray_bootstrap_config.yaml": "provider: {type: local}"})
    loopback_only = {
        "HOME": str(home),
        "USERPROFILE": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        # Otherwise Ray swaps 127.0.0.1 for the address that routes to a public DNS server.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    with tempfile.TemporaryDirectory() as short:  # a socket's path has a length limit
        run = subprocess.run(
            [sys.executable, Path(__file__).with_name("ray_cluster.py"), pets, out, short],
            env=os.environ | loopback_only,
            capture_output=True,
            text=True,
        )
    assert run.returncode == 0, run.stderr
    assert contents(out) == contents(tmp_path / "alone")
    indexed = {path.name: path.read_bytes() for path in Path(f"{out}-index").glob("*.wdsidx")}
    assert indexed == {path.name: path.read_bytes() for path in out.glob("*.wdsidx")} != {}
    assert "empty.jpg: the image in 'jpg' is an empty file" in run.stdout

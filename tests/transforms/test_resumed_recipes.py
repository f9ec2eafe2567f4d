import json
import subprocess
import sys

from tests.transforms.recipes import STEPS, digest, loaders


def test_a_killed_and_resumed_run_is_the_same_bit_for_bit_on_any_threads(jpegs):
    command = [sys.executable, "-m", "tests.transforms.recipes", str(jpegs)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as run:
        try:
            whole = {
                name: list(map(digest, each)) for name, each in loaders(jpegs, threads=1).items()
            }
            killed = json.loads(run.stdout.readline())
        finally:
            run.kill()
    for name, digests in whole.items():
        assert killed[name][0] == digests[:STEPS], name
        assert len({view for batch in digests for view in batch}) == 6 * len(digests[0])
    for threads in (0, 3):
        for name, loader in loaders(jpegs, threads=threads).items():
            loader.load_state_dict(killed[name][1])
            assert list(map(digest, loader)) == whole[name][STEPS:], name

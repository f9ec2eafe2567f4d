"""The examples that batch a mix, killed on two ranks and resumed on three."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tests.examples.killed_runs import KILLED_AFTER, SAVED_STEPS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks its ranks")

IN_TWO_EPOCHS = {
    "diffusion": {"general": 300, "subject": 100},
    "speech": {"books": 150, "calls": 90, "commands": 60},
}


def steps_by_rank(folder, stage):
    return [json.loads(path.read_bytes()) for path in folder.glob(f"*/{stage}-*.json")]


def samples_in(ranks):
    return Counter(tuple(each) for steps in ranks for step in steps for each in step["samples"])


def test_they_learn_and_train_on_exactly_the_samples_of_an_unbroken_run(tmp_path):
    command = [sys.executable, "-m", "tests.examples.killed_runs", tmp_path]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for name, counts in IN_TWO_EPOCHS.items():
        unbroken, killed, resumed = (
            steps_by_rank(tmp_path / name, stage) for stage in ("unbroken", "killed", "resumed")
        )
        expected = samples_in(unbroken)
        assert Counter(key.split("/")[0] for key, _ in expected.elements()) == counts
        losses = [step["loss"] for step in unbroken[0]]
        assert np.mean(losses[-5:]) < 0.7 * np.mean(losses[:3]), name

        assert [len(steps) for steps in killed] == [KILLED_AFTER] * 2
        assert samples_in(killed).total() < expected.total() / 2  # within the first epoch
        assert [len(steps) for steps in resumed] == [len(resumed[0])] * 3
        in_checkpoint = [steps[:SAVED_STEPS] for steps in killed]
        assert samples_in(in_checkpoint + resumed) == expected, name

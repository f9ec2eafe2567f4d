"""`wdsload index` adds the columns that parts() needs to data that was packed without them."""

import io

import numpy as np
import soundfile

import wdsload
from tests.cli.commands import run
from tests.format.shards import files_in
from wdsload.codecs.facts import facts_of


def test_missing_counts_are_added_once(tmp_path, monkeypatch):
    def earlier_facts(field, data):
        return {k: v for k, v in facts_of(field, data).items() if k not in ("shape", "samples")}

    sound = io.BytesIO()
    soundfile.write(sound, np.zeros(1234), 8000, format="WAV")
    sample = {"wav": sound.getvalue(), "a.npy": np.zeros((5, 2)), "b.npy": np.float32(1)}
    with monkeypatch.context() as patch:
        patch.setattr("wdsload.columns.recording.facts_of", earlier_facts)
        wdsload.pack([sample], tmp_path / "data", jobs=1)
    wdsload.pack([{"txt": "nothing to count"}], tmp_path / "data", append=True)
    assert "samples" not in wdsload.Dataset(tmp_path / "data").columns

    assert "for 1 shard." in run("index", tmp_path / "data")
    columns = wdsload.Dataset(tmp_path / "data").columns
    assert (columns["samples"][0], columns["a.npy.shape"][0]) == (1234, "5x2")
    files = files_in(tmp_path / "data")
    assert "Added" not in run("index", tmp_path / "data")
    assert files_in(tmp_path / "data") == files

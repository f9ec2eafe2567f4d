import shutil

import pytest

from tests.stream.distributed import samples


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numbered")
    samples.write(folder / "train", samples.UNEVEN)
    samples.write(folder / "val", [samples.VAL])
    samples.write(folder / "single", [samples.TRAIN])
    samples.write(folder / "round" / "train", [50, 30])
    shutil.copytree(folder / "val", folder / "round" / "val")
    for name in ("train", "single"):
        (folder / f"bare-{name}").mkdir()
        for shard in (folder / name).glob("*.tar"):
            shutil.copy(shard, folder / f"bare-{name}")
    assert len(list((folder / "bare-train").iterdir())) == 5
    return folder

import numpy as np
import pytest

from tests.columns.data import key, write
from tests.storage.conftest import new_place  # noqa: F401
from tests.stream.conftest import reads  # noqa: F401


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """120 samples with `cls` n, and the columns `score` (n % 10 / 10) and `group`."""
    return write(tmp_path_factory.mktemp("scored"), 120, shard_samples=26)


@pytest.fixture(scope="session")
def latents(tmp_path_factory):
    samples = [{"latent.npy": np.full(3, n)} for n in range(120)]
    return write(tmp_path_factory.mktemp("latents"), samples, shard_samples=50)


@pytest.fixture(scope="session")
def captions():
    numbers = np.random.default_rng(0).permutation(120).tolist()
    return {"key": list(map(key, numbers)), "caption": [f"new {n}" for n in numbers]}

import numpy as np
import pytest

from tests.stream.data import write
from tests.transforms.pictures import encoded, picture

LENGTHS = np.random.default_rng(0).lognormal(3, 0.7, 700).astype(int).clip(1, 120)
SHAPES = [(24, 24), (20, 30), (30, 20), (22, 25), (16, 40)]


def document(n):
    return {"npy": np.arange(LENGTHS[n], dtype=np.uint16) + n}


@pytest.fixture(scope="session")
def documents(tmp_path_factory):
    """Document n holds the tokens n, n + 1, ..."""
    return write(tmp_path_factory.mktemp("documents"), len(LENGTHS), 160, document)


def shape_of(n):
    return SHAPES[n * n % 7 % 5]


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    jpegs = {shape: encoded(picture(*shape)) for shape in SHAPES}
    return write(tmp_path_factory.mktemp("shapes"), 230, 60, lambda n: {"jpg": jpegs[shape_of(n)]})

import pytest
from PIL import Image

from tests.stream.data import write
from tests.transforms.outcomes import colourful
from tests.transforms.pictures import encoded, picture
from wdsload import kernel


@pytest.fixture(params=["kernel", "simplejpeg"], autouse=True)
def path(request, monkeypatch):
    """Runs every test here on both ways of decoding and resizing."""
    if request.param == "kernel" and kernel.native is None:
        pytest.skip("the C kernel is not built")
    monkeypatch.setenv("WDSLOAD_KERNEL", "on" if request.param == "kernel" else "off")
    return request.param


@pytest.fixture(scope="session")
def jpegs(tmp_path_factory):
    def sample(n):
        return {"jpg": encoded(picture(60 + n, 90 - n, seed=n))}

    return write(tmp_path_factory.mktemp("jpegs"), 24, shard_samples=10, sample=sample)


@pytest.fixture(scope="session")
def one_png(tmp_path_factory):
    """`colourful()`, many times over."""
    data = encoded(Image.fromarray(colourful()), "PNG")
    return write(tmp_path_factory.mktemp("png"), 200, sample=lambda n: {"png": data})

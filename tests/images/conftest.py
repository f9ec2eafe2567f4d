import pytest

from wdsload.codecs.jpeg import kernel


@pytest.fixture(params=["kernel", "simplejpeg"], autouse=True)
def path(request, monkeypatch):
    """Runs every test here on both ways of decoding and resizing."""
    if request.param == "kernel" and kernel.native is None:
        pytest.skip("the C kernel is not built")
    monkeypatch.setenv("WDSLOAD_KERNEL", "on" if request.param == "kernel" else "off")
    return request.param

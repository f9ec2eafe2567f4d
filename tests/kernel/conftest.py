import pytest

from wdsload import kernel


@pytest.fixture(params=["on", "portable"], scope="module")
def both_forms(request):
    if kernel.native is None:
        pytest.skip("the C kernel is not built")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WDSLOAD_KERNEL", request.param)
        yield

"""Choosing the path with WDSLOAD_KERNEL, and living without the kernel."""

import warnings

import pytest

import wdsload
from tests.transforms.pictures import encoded, picture
from wdsload import kernel
from wdsload import transforms as T
from wdsload.errors import UsageError


@pytest.fixture
def not_built(monkeypatch):
    monkeypatch.setattr(kernel, "native", None)
    kernel._warn_once.cache_clear()


def paths_taken(folder):
    wdsload.pack([{"jpg": encoded(picture(120, 160), quality=95)}] * 6, folder)
    dataset = wdsload.Dataset(folder).transform("jpg", T.RandomResizedCrop(32)).to_tuple("jpg")
    with wdsload.Loader(dataset, 2) as loader:
        assert [images.shape for (images,) in loader] == [(2, 3, 32, 32)] * 3
        return loader.stats()["paths"]


@pytest.mark.skipif(kernel.native is None, reason="the C kernel is not built")
@pytest.mark.parametrize("setting", ["", "auto", "on", "portable"])
def test_photos_take_the_kernel_with_no_change_to_the_code(setting, tmp_path, monkeypatch):
    monkeypatch.setenv("WDSLOAD_KERNEL", setting)
    assert paths_taken(tmp_path) == {"kernel with entry points": 6}
    assert not kernel.uses_avx2() or setting != "portable"


def test_without_the_kernel_it_works_and_says_so_once(not_built, tmp_path, monkeypatch):
    monkeypatch.delenv("WDSLOAD_KERNEL", raising=False)
    with pytest.warns(UserWarning, match="slow path.*C compiler") as caught:
        assert paths_taken(tmp_path) == {"simplejpeg: the kernel is not built": 6}
    assert len(caught) == 1


def test_the_slow_path_is_quiet_when_it_was_asked_for(not_built, tmp_path, monkeypatch):
    monkeypatch.setenv("WDSLOAD_KERNEL", "off")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*slow path")
        assert paths_taken(tmp_path) == {"simplejpeg: WDSLOAD_KERNEL=off": 6}


@pytest.mark.parametrize(("setting", "message"), [("on", "C compiler"), ("1", "must be one of")])
def test_a_setting_that_cannot_be_met_is_an_error(
    setting, message, not_built, tmp_path, monkeypatch
):
    monkeypatch.setenv("WDSLOAD_KERNEL", setting)
    with pytest.raises(UsageError, match=message):
        paths_taken(tmp_path)

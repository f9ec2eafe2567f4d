"""Fast, exact, resumable PyTorch data loading from plain WebDataset tar shards."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wdsload.errors import WdsloadError

if TYPE_CHECKING:
    from wdsload import transforms
    from wdsload.packing import ShardWriter, pack
    from wdsload.packing.precompute import precompute
    from wdsload.stream import Dataset, Loader, MapDataset, mix

__version__ = "0.2.0"
__all__ = [
    "Dataset",
    "Loader",
    "MapDataset",
    "ShardWriter",
    "WdsloadError",
    "mix",
    "pack",
    "precompute",
    "transforms",
]

# Imported at first use, so that the command line starts without torch.
_PACKAGE_OF = {
    "Dataset": "stream",
    "Loader": "stream",
    "MapDataset": "stream",
    "mix": "stream",
    "ShardWriter": "packing",
    "pack": "packing",
    "precompute": "packing.precompute",
}


def __getattr__(name: str) -> Any:
    if name == "transforms":
        return import_module("wdsload.transforms")
    if name in _PACKAGE_OF:
        return getattr(import_module(f"wdsload.{_PACKAGE_OF[name]}"), name)
    raise AttributeError(f"module 'wdsload' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

"""Carries plans out: reading, stages, batches, and the classes that users hold."""

from wdsload.stream.dataset import Dataset
from wdsload.stream.loader import Loader
from wdsload.stream.map_dataset import MapDataset
from wdsload.stream.mixing import mix

__all__ = ["Dataset", "Loader", "MapDataset", "mix"]

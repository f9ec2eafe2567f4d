"""Datasets and loaders. Five ideas make them up; docs/architecture.md follows a sample through.

Recipe    `recipe.py`        what the user asked for
Plan      `wdsload.plan`     which samples each lane reads, and in which order
Reader    `read/base.py`     carries the plan out, and yields raw batches
Stage     `stages/base.py`   does one thing to some rows of a batch
Pipeline  `run/pipeline.py`  runs a reader and the stages on threads, workers and a device
"""

from wdsload.stream.dataset import Dataset
from wdsload.stream.loader import Loader
from wdsload.stream.map_dataset import MapDataset
from wdsload.stream.selection.mixing import mix

__all__ = ["Dataset", "Loader", "MapDataset", "mix"]

"""Datasets and loaders. Six ideas make them up (see docs/contributing/architecture.md).

Recipe    `recipe.py`        what the user asked for
Plan      `wdsload.plan`     which samples each lane reads, and in which order
Reader    `read/base.py`     carries the plan out, and yields raw batches
Batch     `batch/batch.py`   some samples, as columns
Stage     `stages/base.py`   turns a batch into another
Pipeline  `run/pipeline.py`  runs a reader and the stages on threads, workers and a device
"""

from wdsload.stream.dataset import Dataset
from wdsload.stream.loader import Loader
from wdsload.stream.map_dataset import MapDataset
from wdsload.stream.mixing import mix

__all__ = ["Dataset", "Loader", "MapDataset", "mix"]

"""Running a function over a dataset, and storing its results as another dataset.

The samples are cut into shards, in the same way for any number of ranks. Each rank takes some of
those that are not finished (`ranks`), loads their samples (`batches`), turns what the function
returns into fields (`values`) and writes them (`writer`). The last to end commits (`result`).
"""

from wdsload.packing.precompute.run import precompute

__all__ = ["precompute"]

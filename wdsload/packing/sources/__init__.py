"""Sources list records: what each sample is made of, with no file read yet."""

from wdsload.packing.sources.choose import open_source
from wdsload.packing.sources.source_options import SourceOptions

__all__ = ["SourceOptions", "open_source"]

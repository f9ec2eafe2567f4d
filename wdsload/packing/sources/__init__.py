"""Sources list records: what each sample is made of, with no file read yet."""

from wdsload.packing.sources.choose import SourceOptions, open_source

__all__ = ["SourceOptions", "open_source"]

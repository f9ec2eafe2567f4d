"""Manifests: tables with a row for each sample."""

from wdsload.packing.sources.manifest.rows import open_manifest

__all__ = ["open_manifest"]

"""Manifests: tables with a row for each sample."""

from wdsload.packing.sources.manifest.source import open_manifest

__all__ = ["open_manifest"]

"""A shim for tools that expect one; the metadata lives in pyproject.toml."""

from setuptools import setup

setup()

"""Bytes to values and back. Importing this package does not import torch."""

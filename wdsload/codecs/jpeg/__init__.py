"""JPEG: its header, and decoding only part of an image."""

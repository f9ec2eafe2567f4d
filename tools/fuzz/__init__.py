"""Fuzz harnesses for the parsers. Each has `seeds()` and `check(data)`; see __main__.py."""

"""Makes the global generators that users' functions draw from behave, or says that they cannot."""

from wdsload.transforms.randomness.seeded_calls import SeededCalls

__all__ = ["SeededCalls"]

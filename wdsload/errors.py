"""The errors raised on purpose.

Each takes one message and nothing else, because that is all that a DataLoader worker passes on.
A message gives the place (shard, key, byte offset), the cause and the remedy.
"""


class WdsloadError(Exception):
    """Base of every error that wdsload raises on purpose."""


class UsageError(WdsloadError, ValueError):
    """A bad argument, or a request that the data cannot meet. Never skipped."""


class UnknownArgumentError(UsageError, TypeError):
    """A keyword that another library takes. Python raises a TypeError for that."""


class UncountedError(WdsloadError, TypeError):
    """The length of an uncounted stream was asked for. `list()` and trainers expect a TypeError."""


class NotIndexableError(WdsloadError, TypeError, NotImplementedError):
    """A stream was indexed. Python raises a TypeError for that, and torch a NotImplementedError."""


class NoSuchIndexError(WdsloadError, IndexError):
    """A position outside a MapDataset. Python's loops expect an IndexError."""


class NoSuchKeyError(WdsloadError, KeyError):
    """A key that a MapDataset lacks."""

    __str__ = Exception.__str__  # KeyError would put quotes round the message


class StorageError(WdsloadError):
    """Bytes could not be read or written, or changed during the run. Never skipped."""


class NotFoundError(StorageError):
    """Nothing exists at a URL."""


class DeniedError(StorageError):
    """Access was refused. Without the right to list, S3 answers so for a missing object too."""


class DamageError(WdsloadError):
    """Stored bytes are not what they should be. `on_error="skip"` may pass over it."""


class SampleError(WdsloadError):
    """One sample could not be decoded or processed. `on_error="skip"` may pass over it."""

"""Pickles and torch files, which can run code when they are loaded."""

import io
import pickle
from typing import Any

from wdsload.codecs.arrays import is_tensor
from wdsload.codecs.limits import Limits, refuse_pickle


def decode_pickle(data: bytes, limits: Limits) -> Any:
    if not limits.allow_pickle:
        raise refuse_pickle("a pickle")
    if data.startswith(b"PK"):  # torch.save writes a zip, whatever the file is called
        return decode_torch(data, limits)
    return pickle.loads(data, encoding="latin1")  # arrays from Python 2 need it


def decode_torch(data: bytes, limits: Limits) -> Any:
    import torch

    try:
        return torch.load(
            io.BytesIO(data), map_location="cpu", weights_only=not limits.allow_pickle
        )
    except pickle.UnpicklingError:
        if limits.allow_pickle:
            raise
        raise refuse_pickle("a torch file that holds more than tensors") from None


def _compact(value: Any) -> Any:
    """Tensors are saved with their whole storage, so views become copies."""
    if is_tensor(value):
        return value.detach().cpu().clone()
    if type(value) in (list, tuple):
        return type(value)(map(_compact, value))
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(_compact, value))
    if isinstance(value, dict) and type(value).__name__ in ("dict", "OrderedDict"):
        return type(value)((name, _compact(item)) for name, item in value.items())
    return value


def encode_torch(value: Any) -> bytes:
    import torch

    stream = io.BytesIO()
    torch.save(_compact(value), stream)
    return stream.getvalue()


def encode_pickle(value: Any) -> bytes:
    return pickle.dumps(_compact(value), protocol=4)

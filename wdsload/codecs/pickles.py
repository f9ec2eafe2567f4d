"""Pickles and torch files, which can run code when they are loaded."""

import io
import pickle
from typing import Any

from wdsload.codecs.arrays import is_tensor, open_zip
from wdsload.codecs.failures import damaged
from wdsload.codecs.limits import MAX_DEPTH, Limits, check_bytes, refuse_pickle, too_deep
from wdsload.errors import UsageError


def decode_pickle(data: bytes, limits: Limits) -> Any:
    if not limits.allow_pickle:
        raise refuse_pickle("a pickle")
    if data.startswith(b"PK"):  # torch.save writes a zip, whatever the file is called
        return decode_torch(data, limits)
    return _checked(pickle.loads(data, encoding="latin1"), limits)  # Python 2's arrays need it


def decode_torch(data: bytes, limits: Limits) -> Any:
    import torch

    if not limits.allow_pickle and torch.__version__ < "2.6":  # compares as a version
        raise UsageError(
            f"torch {torch.__version__} can run code from a torch file, even from one that seems "
            "to hold only tensors (CVE-2025-32434). Upgrade to torch 2.6, or if you trust this "
            "data, pass allow_pickle=True (--allow-pickle)."
        )
    if data.startswith(b"PK"):
        open_zip(data, limits).close()
    try:
        value = torch.load(io.BytesIO(data), "cpu", weights_only=not limits.allow_pickle)
    except pickle.UnpicklingError as error:
        if limits.allow_pickle or not data.startswith((b"PK", b"\x80")):
            raise damaged("torch file", f"it starts with {data[:12]!r}") from error
        raise refuse_pickle("a torch file that holds more than tensors") from None
    return _checked(value, limits)


def _checked(value: Any, limits: Limits) -> Any:
    """A view can repeat one stored number without end, and the first copy of it makes it real."""
    sizes: dict[int, int] = {}  # a pickle can hold one list many times, or inside itself

    def size_of(item: Any, depth: int) -> int:
        if is_tensor(item):
            return int(item.numel() * item.element_size()) if "strided" in str(item.layout) else 0
        if not isinstance(item, dict | list | tuple):
            return 0
        if depth == MAX_DEPTH:
            raise too_deep()
        if id(item) not in sizes:
            sizes[id(item)] = 0
            parts = item.values() if isinstance(item, dict) else item
            sizes[id(item)] = sum([1 + size_of(part, depth + 1) for part in parts])
        return sizes[id(item)]

    check_bytes(size_of(value, 0), limits.max_member_size)
    return value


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

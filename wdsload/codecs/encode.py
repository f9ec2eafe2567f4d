"""Values to bytes, by the field's extension. The same value always gives the same bytes."""

import gzip
import io
import json
import operator
import os
import pickle
import sys
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.errors import SampleError, UsageError

JPEG_QUALITY = 95


def encode_field(field: str, value: Any) -> bytes:
    """Bytes are stored as they are and a path as its file, whatever the extension.

    As in webdataset, a field that ends in `.gz` is compressed here.
    """
    if isinstance(value, os.PathLike):
        return _read(field, value)
    if field.endswith(".gz"):
        data = encode_field(field.removesuffix(".gz"), value)
        compressed = isinstance(value, bytes) and data.startswith(b"\x1f\x8b\x08")
        return data if compressed else gzip.compress(data, mtime=0)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    encoder = _ENCODERS.get(_extension(field))
    if encoder is None and not isinstance(value, str):
        raise UsageError(
            f"The field {field!r} holds a {type(value).__name__}, and its name does not say how to "
            f"store that. Name it {field + '.' + extension_for(value)!r}, or pass bytes."
        )
    try:
        return (encoder or _text)(value)
    except ImportError as error:
        raise UsageError(f"The field {field!r} needs: pip install {error.name}") from None
    except Exception as error:
        raise SampleError(
            f"Cannot store a {type(value).__name__} in the field {field!r}: {error}"
        ) from error


def has_encoder(field: str) -> bool:
    return _extension(field.removesuffix(".gz")) in _ENCODERS


def extension_for(value: Any) -> str:
    """An extension that stores this value without loss."""
    if _is_image(value):
        return "png" if value.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16") else "tiff"
    if isinstance(value, np.ndarray) or is_tensor(value):
        return "cls" if value.ndim == 0 and "int" in str(value.dtype) else "npy"
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return "cls"
    return "txt" if isinstance(value, str) else "json"


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")  # no tensor exists before torch is imported
    return isinstance(value, getattr(torch, "Tensor", ()))


def to_array(value: Any) -> NDArray[Any]:
    if is_tensor(value):
        if str(value.dtype) == "torch.bfloat16":
            raise ValueError("NumPy has no bfloat16. Call .float(), or use a .pth field")
        value = value.numpy(force=True)
    array = np.asarray(value)
    if array.dtype.hasobject or isinstance(value, str):
        raise ValueError("it is not an array of numbers")
    return array


def _extension(field: str) -> str:
    return field.rpartition(".")[2].lower()


def _is_image(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def _read(field: str, path: "os.PathLike[str]") -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise SampleError(f"Cannot read {path} for the field {field!r}: {error.strerror}") from None


def _integer(value: Any) -> bytes:
    try:
        return b"%d" % (int(value) if isinstance(value, str) else operator.index(value))
    except (TypeError, ValueError):
        raise ValueError("it takes one whole number. Use .txt, .json or .npy") from None


def _identifier(value: Any) -> bytes:
    return _text(value) if isinstance(value, str) else _integer(value)


def _text(value: Any) -> bytes:
    if not isinstance(value, str):
        raise ValueError("it takes text. Use .json or .npy")
    return value.encode("utf-8")


def _json(value: Any) -> bytes:
    if isinstance(value, str):
        try:
            json.loads(value)
            return _text(value)  # JSON already, which is how webdataset takes text
        except ValueError:
            pass
    return json.dumps(value, default=_plain).encode("utf-8")


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")


def _npy(value: Any) -> bytes:
    stream = io.BytesIO()
    # C order, so that a crop of the stored array is a few contiguous stretches.
    np.lib.format.write_array(stream, np.asarray(to_array(value), order="C"), allow_pickle=False)
    return stream.getvalue()


def _npz(value: Any) -> bytes:
    if not isinstance(value, Mapping):
        raise ValueError("it takes a dict of arrays")
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in value.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            member.create_system = 3  # the same on Windows
            archive.writestr(member, _npy(array), zipfile.ZIP_DEFLATED)
    return stream.getvalue()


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


def _torch(value: Any) -> bytes:
    import torch

    stream = io.BytesIO()
    torch.save(_compact(value), stream)
    return stream.getvalue()


def _pickle(value: Any) -> bytes:
    return pickle.dumps(_compact(value), protocol=4)


def _webdataset(extension: str, value: Any) -> bytes:
    from webdataset.writer import default_handlers

    return bytes(default_handlers[extension](value))


def _pixels(value: Any) -> NDArray[Any]:
    """Arrays are H x W x C, and tensors C x H x W. Floats run from 0 to 1."""
    array = to_array(value)
    if is_tensor(value) and array.ndim == 3 and array.shape[0] <= 4:
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim not in (2, 3) or (array.ndim == 3 and array.shape[2] > 4):
        raise ValueError(f"its shape {array.shape} is not H x W or H x W x C. Use .npy")
    if array.dtype in (np.uint8, np.uint16, np.bool_):
        return array
    low, high = array.min(), array.max()
    if array.dtype.kind == "f" and low > -0.001 and high < 1.001:
        return np.asarray(np.rint(array.clip(0, 1) * 255), np.uint8)
    if array.dtype.kind in "iu" and low >= 0 and high <= 0xFFFF:
        return array.astype(np.uint8 if high <= 0xFF else np.uint16)
    raise ValueError(f"its {array.dtype} values, {low} to {high}, do not fit an image. Use .npy")


def _image(kind: str, value: Any, **options: Any) -> bytes:
    from PIL import Image

    if isinstance(value, str):
        raise ValueError("it takes an image or its bytes. To store a file, pass a pathlib.Path")
    image = value if _is_image(value) else Image.fromarray(_pixels(value))
    if kind == "JPEG" and image.mode == "P":
        image = image.convert("RGB")
    if kind == "WEBP" and image.mode.startswith(("I", "F")):
        raise ValueError("WebP has only 8 bits a channel. Use .png")
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


_BY_EXTENSIONS: dict[str, Callable[[Any], bytes]] = {
    "cls cls2 class count index inx": _integer,
    "id": _identifier,
    "txt text transcript html htm": _text,
    "json jsn": _json,
    "npy": _npy,
    "npz": _npz,
    "pth pt": _torch,
    "pyd pickle pkl": _pickle,
    "ten tenbin tb": partial(_webdataset, "ten"),
    "mp msgpack msg": partial(_webdataset, "mp"),
    "cbor": partial(_webdataset, "cbor"),
    "jpg jpeg img image": partial(_image, "JPEG", quality=JPEG_QUALITY),
    "png": partial(_image, "PNG"),
    "webp": partial(_image, "WEBP", lossless=True, exact=True),
    "bmp": partial(_image, "BMP"),
    "pbm pgm ppm": partial(_image, "PPM"),
    "tif tiff": partial(_image, "TIFF"),
}
_ENCODERS = {name: encoder for names, encoder in _BY_EXTENSIONS.items() for name in names.split()}

"""The order of the conversions: the user's function, pickles, images, the check."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from wdsload.codecs.failures import in_field
from wdsload.codecs.images import check_image
from wdsload.errors import SampleError, UsageError
from wdsload.packing.convert.annotations import Fields, check_fit
from wdsload.packing.convert.image_conversion import convert_images
from wdsload.packing.convert.image_options import ImageOptions
from wdsload.packing.convert.to_npy import convert_to_npy
from wdsload.packing.samples import encode_sample, legal_key
from wdsload.packing.sources.names import is_image
from wdsload.packing.user_code import describe, load_function

_load_once = cache(load_function)


@dataclass(frozen=True)
class Conversions:
    map: Callable[[dict[str, Any]], Any] | str | None
    to_npy: bool
    allow_pickle: bool
    images: ImageOptions
    check_images: bool

    @property
    def changes_sizes(self) -> bool:
        return self.map is not None or self.to_npy or self.images.reencodes

    @property
    def computes(self) -> bool:
        return self.changes_sizes or self.check_images

    def function(self) -> Callable[[dict[str, Any]], Any] | None:
        return _load_once(self.map) if isinstance(self.map, str) else self.map

    def identity(self) -> str:
        """Text that changes when the output may. The checks are no part of it."""
        function, code = self.function(), ""
        if function is not None:
            try:
                whole_file = isinstance(self.map, str) and inspect.getmodule(function)
                code = inspect.getsource(whole_file or function)
            except (OSError, TypeError):
                code = getattr(function, "__qualname__", type(function).__qualname__)
        return repr((code, self.to_npy, self.images))


def convert(
    key: str, fields: Fields, how: Conversions, events: list[str]
) -> list[tuple[str, Fields]]:
    """The samples to store for one that was read. Adds to `events` what is worth counting."""
    samples = [(key, fields)]
    if function := how.function():
        samples = _apply(function, key, fields)
        if not samples:
            events.append("dropped")
    return [(key, _convert_fields(fields, how, events)) for key, fields in samples]


def _apply(function: Callable[..., Any], key: str, fields: Fields) -> list[tuple[str, Fields]]:
    try:
        result = function({"__key__": key, **fields})
        several = isinstance(result, list) or inspect.isgenerator(result)
        results = list(result) if several else [] if result is None else [result]
    except Exception as error:
        raise SampleError(f"the map function raised {describe(error)}") from error
    samples = []
    for number, sample in enumerate(results):
        if not isinstance(sample, Mapping):
            raise UsageError(
                f"The map function returned a {type(sample).__name__} for {key!r}. Return a dict "
                "of fields, a list of such dicts, or None to leave the sample out."
            )
        own = sample.get("__key__", key)
        if own == key and several:
            own = f"{key}-{number}"
        samples.append((legal_key(own), encode_sample(sample)))
    return samples


def _convert_fields(fields: Fields, how: Conversions, events: list[str]) -> Fields:
    if how.to_npy:
        fields = convert_to_npy(fields, how.allow_pickle)
    if how.images.reencodes:
        fields = convert_images(fields, how.images, events)
    elif how.changes_sizes:  # these fields were not there to check while the source was listed
        check_fit(fields, how.images)
    for name, data in fields.items():
        if not is_image(name):
            continue
        if not data:
            raise SampleError(f"the image in {name!r} is an empty file")
        if how.check_images:
            with in_field(name):
                check_image(data)
    return fields

"""The stage behind decode()."""

import copy
from collections.abc import Sequence
from typing import Any

from wdsload.codecs.decode import SPECS, Handler, decode_field
from wdsload.codecs.extensions import codec_of
from wdsload.codecs.failures import field_error
from wdsload.codecs.limits import Limits
from wdsload.errors import UsageError
from wdsload.stream.stages.base import (
    DECODING,
    Context,
    Stage,
    alternatives,
    not_a_dict,
    require_field,
)
from wdsload.stream.stages.palettes import note_decoded


class Decode(Stage):
    name = "decode()"
    account = DECODING
    only_rearranges = True  # it passes over what is decoded already

    def __init__(
        self, specs: Sequence[str | Handler], only: str | Sequence[str] | None, limits: Limits
    ) -> None:
        for spec in specs:
            if not callable(spec) and not (isinstance(spec, str) and spec in SPECS):
                raise UsageError(
                    f"decode() takes handler functions and the specs {sorted(SPECS)}, not {spec!r}."
                )
        self._specs = tuple(specs)
        self._only = only.replace(";", " ").split() if isinstance(only, str) else only
        self._limits = limits
        self._left: set[str] = set()

    def leaving(self, fields: Sequence[str]) -> "Decode":
        """The same stage, except that these fields stay encoded."""
        other = copy.copy(self)
        other._left = self._left.union(*map(alternatives, fields))
        return other

    def __call__(self, value: Any, context: Context) -> Any:
        if not isinstance(value, dict):
            raise not_a_dict(value)
        for field, data in value.items():
            if type(data) is not bytes or field.startswith("__") or field in self._left:
                continue
            if self._only is None or field in self._only:
                try:
                    value[field] = decode_field(field, data, self._limits, self._specs)
                except Exception as error:
                    raise field_error(field, error) from error
                if codec_of(field).raster == "image":
                    note_decoded(data, value[field])
        return value

    def fields_after(self, fields: frozenset[str]) -> frozenset[str]:
        if self._only:
            require_field(self, fields, self._only)
        return fields

"""The stage behind decode()."""

import copy
import logging
from collections.abc import Collection, Sequence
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
)
from wdsload.stream.stages.palettes import note_decoded

_log = logging.getLogger("wdsload")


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
        self._checks_only = bool(self._only)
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
        if self._checks_only:
            self._check_only(value)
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
        if self._checks_only:
            self._check_only(fields)
        return fields

    def _check_only(self, fields: Collection[str]) -> None:
        """Once: against the index if that lists the fields, or else against the first sample."""
        self._checks_only = False
        if not any(field in fields for field in self._only or ()):
            _log.warning(
                "decode(only=%r) matches no field of %r. Check the spelling: a field's name is "
                "all that follows the key, as in 'seg.png'.",
                self._only,
                sorted(field for field in map(str, fields) if not field.startswith("__")),
            )

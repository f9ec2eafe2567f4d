"""Rows that are spans of recordings become one sample for each recording."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from wdsload.codecs.facts import facts_of
from wdsload.errors import SampleError
from wdsload.format.classes import SPANS_FIELD
from wdsload.packing.records import Bad, File, Record, read_file

_OVERRUN = 1.0  # seconds by which a rounded or padded span may pass the recording's end

Span = dict[str, Any]


def gather_spans(rows: Iterable[tuple[Record, Span] | Bad]) -> Iterator[Record | Bad]:
    """Each row is a record of nothing but its files, and its span."""
    recordings: dict[Any, tuple[Record, float, list[Span]]] = {}
    for row in rows:
        if isinstance(row, Bad):
            yield row
            continue
        record, span = row
        identity = record.split, *record.fields.items()
        try:
            if identity not in recordings:
                recordings[identity] = record, _duration(record.fields), []
            _, duration, spans = recordings[identity]
            if span["start"] >= duration or span["end"] > duration + _OVERRUN:
                raise SampleError(
                    f"its span, {span['start']:g} to {span['end']:g} seconds, is outside the "
                    f"{duration:g} seconds of its recording. If the files are cut already, keep "
                    "the column of starts as a value, with --column NAME=value"
                )
            spans.append(span)
        except SampleError as error:
            yield Bad(record.origin, str(error))
    for record, _, spans in recordings.values():
        if spans:
            record.fields[SPANS_FIELD] = json.dumps(spans).encode()
            yield record


def _duration(fields: dict[str, bytes | File]) -> float:
    """Of the shortest file, or infinity where no header tells."""
    durations = [float("inf")]
    for name, file in fields.items():
        data = file if isinstance(file, bytes) else read_file(file)
        durations.append(float(facts_of(name, data).get("duration", "inf")))
    return min(durations)

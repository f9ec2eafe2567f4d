"""Finds samples whose members are not next to each other in their shard."""

from wdsload.format.shard import META_FIELDS, Sample

_NAMED = 10


class SplitKeys:
    """A key that returns with only new fields is split. With the same fields it is a repeat."""

    def __init__(self) -> None:
        self.keys: dict[str, None] = {}
        self._fields: dict[str, frozenset[str]] = {}
        self._field_sets: dict[tuple[str, ...], frozenset[str]] = {}  # shared, to save memory

    def add(self, sample: Sample) -> None:
        names = tuple(sample)
        if (fields := self._field_sets.get(names)) is None:
            fields = self._field_sets[names] = frozenset(names).difference(META_FIELDS)
        key = sample["__key__"]
        if key in self._fields and fields.isdisjoint(self._fields[key]):
            self.keys[key] = None
        self._fields[key] = fields

    def complaints(self, where: str) -> list[str]:
        if not self.keys:
            return []
        names = ", ".join(map(repr, list(self.keys)[:_NAMED]))
        more = f" and {len(self.keys) - _NAMED:,} more" if len(self.keys) > _NAMED else ""
        return [
            f"{where}: split keys {names}{more}. Their members are not next to each other, so "
            "each is read as several partial samples. Regroup them with wds-pack."
        ]

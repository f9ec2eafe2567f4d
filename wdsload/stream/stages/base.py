"""The Stage contract: one step of a chain, such as decode() or map(), applied to some rows."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from wdsload.errors import UsageError, WdsloadError
from wdsload.stream.stages.blame import MissingFieldError, blame
from wdsload.stream.stages.slots import Slots
from wdsload.threads import Pool

DECODING = "decoding"
COLLATION = "collation"

Fields = frozenset[str] | None  # every field that a sample may have; None if that is not known


@dataclass(slots=True)
class Context:
    """What one thread knows about the batch that it works on. A row is a place in that batch."""

    seed: int
    records: Sequence[Any]  # for each row, the sample as it was read
    items: Sequence[int]  # for each row, the number that its random draws come from
    defers: bool  # values may hold a Deferred
    row: int = 0  # the row being worked on
    stage: "Stage | None" = None  # the stage that is running
    slots: Slots | None = None  # the batch's memory, where results may be written directly
    pool: Pool | None = None  # may lend threads to one sample
    seconds: dict[str, float] = field(default_factory=dict)  # by account
    skipped: list[WdsloadError] = field(default_factory=list)  # bad parts that a stage left out
    counts: Counter[str] = field(default_factory=Counter)  # images, by the path that they took

    def draw_name(self, kind: str, turn: int) -> bytes:
        """Seeds this row's draws in the `turn`th stage of a kind, whatever other stages exist."""
        return f"{kind}/{turn}/{self.seed}/{self.items[self.row]}".encode()


class Stage(ABC):
    """Turns each value into one new value.

    A stage holds only its arguments, since threads share it and workers get a pickled copy. A
    row's result may depend on its value and on `context.draw_name`, but never on the other rows.
    That is why results are the same for any number of threads, and after a resume.

    Most stages define only `__call__`. One that gains from seeing several rows overrides `run`.
    """

    name: str  # in errors
    account: str | None = None  # the name under which its time is reported
    is_user_code = False
    is_random = False
    defers = False  # its results may hold a Deferred
    only_rearranges = False  # it can take a Deferred; for other stages they are resolved first
    uses_entry_points = False  # the reader should fetch the JPEGs' entry points
    makes_ragged = False  # its results vary in their fields or lengths, and so collate as lists

    @abstractmethod
    def __call__(self, value: Any, context: Context) -> Any:
        """The result for `context.row`. It may change a dict in place, and may raise anything."""

    def run(self, values: list[Any], rows: Sequence[int], context: Context) -> None:
        """Replaces each `values[row]` by its result, or by the error that stopped that row."""
        for row in rows:
            context.row = row
            try:
                values[row] = self(values[row], context)
            except Exception as error:
                values[row] = blame(error, self.name, self.is_user_code, context.records[row])

    def follow(self, names: set[str]) -> set[str]:
        """Where the values of these fields are in its result, if they are there unchanged."""
        return names

    def fields_after(self, fields: frozenset[str]) -> Fields:
        """The fields of its results. Raises at once if it needs one that no sample has."""
        return None


def find_field(sample: Any, names: Sequence[str]) -> str:
    """The first of `names` that the sample has."""
    if type(sample) is not dict and not isinstance(sample, Mapping):
        raise not_a_dict(sample)
    for name in names:
        if name in sample:
            return name
    found = [name for name in sample if not str(name).startswith("__")]
    raise MissingFieldError(
        f"there is no field {';'.join(names)!r}; the sample has {found}. Ask for one of those. "
        "If only some samples lack it, a sample's files may lie apart in the tar: "
        "`wdsload verify` names such keys, and wds-pack regroups them."
    )


def require_field(stage: Stage, fields: frozenset[str], names: Sequence[str]) -> None:
    """Refuses a stage that would fail on every sample."""
    if fields.isdisjoint(names) and not any(name.startswith("__") for name in names):
        raise UsageError(
            f"{stage.name} asks for the field {';'.join(names)!r}, but no sample has it at that "
            f"point of the chain. The fields there are {sorted(fields)}."
        )


def not_a_dict(sample: Any) -> UsageError:
    return UsageError(
        f"a stage that picks fields by name got a {type(sample).__name__}, not a dict. Move it "
        "before the to_tuple() or map() that made this value."
    )


def alternatives(name: str | Sequence[str]) -> tuple[str, ...]:
    """The names in "jpg;png"."""
    names = name.split(";") if isinstance(name, str) else name
    if not (isinstance(names, Sequence) and names and all(n and isinstance(n, str) for n in names)):
        raise UsageError(f'A field is a name such as "jpg" or "jpg;png", not {name!r}.')
    return tuple(names)

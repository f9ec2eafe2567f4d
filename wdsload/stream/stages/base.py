"""The Stage contract: one step of a chain, such as decode() or map(), from a batch to a batch."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

from wdsload.errors import UsageError
from wdsload.stream.batch.batch import Batch
from wdsload.stream.work.blame import MissingFieldError
from wdsload.stream.work.context import Context

DECODING = "decoding"
COLLATION = "collation"

FieldNames = frozenset[str] | None  # every field that a sample may have; None if that is not known


class Stage(ABC):
    """A stage holds only its arguments, since threads share it and workers get a pickled copy.

    A row's result may depend on its value and its item, but never on the other rows. That is why
    results are the same for any number of threads, and after a resume.
    """

    name: str  # in errors
    timer_name: str | None = None  # under which its time is reported
    reads_fields = True  # it needs `batch.fields`, and so rows that all have the same
    is_user_code = False
    is_random = False
    only_rearranges = False  # it looks at no value
    may_expand = False  # what it holds, or gives, may be far larger than the bytes that it gets
    normalizes = False  # it may give a Normalized column
    uses_entry_points = False  # the reader should fetch the JPEGs' entry points
    makes_ragged = False  # its results vary in their fields or lengths, and so collate as lists

    @abstractmethod
    def __call__(self, batch: Batch, context: Context) -> Batch:
        """A row that fails is reported to `context`. An exception is the error of every row."""

    def looks_at(self, field: str) -> bool:
        """False for a field that it passes on as it is."""
        return True

    def follow(self, names: set[str]) -> set[str]:
        """Where the values of these fields are in its result, if they are there unchanged."""
        return names

    def fields_after(self, fields: frozenset[str]) -> FieldNames:
        """The fields of its results. Raises at once if it needs one that no sample has."""
        return None


def find_field(fields: Collection[str], names: Sequence[str]) -> str:
    """The first of `names` that is among the fields."""
    for name in names:
        if name in fields:
            return name
    found = [name for name in fields if not str(name).startswith("__")]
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


def alternatives(name: str | Sequence[str]) -> tuple[str, ...]:
    """The names in "jpg;png"."""
    names = name.split(";") if isinstance(name, str) else name
    if not (isinstance(names, Sequence) and names and all(n and isinstance(n, str) for n in names)):
        raise UsageError(f'A field is a name such as "jpg" or "jpg;png", not {name!r}.')
    return tuple(names)

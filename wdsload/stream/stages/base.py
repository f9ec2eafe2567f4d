"""What a stage is, and what it may know about the value that it works on."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from wdsload.errors import SampleError, UsageError
from wdsload.stream.stages.slots import Slots
from wdsload.threads import Pool
from wdsload.transforms.direct import Scratch

DECODING = "decoding"
COLLATION = "collation"


@dataclass(slots=True)
class Context:
    seed: int
    records: Sequence[Any]  # for each row, the sample as it was read
    items: Sequence[int]  # for each row, the number that its random draws come from
    defers: bool  # values may hold a Deferred
    row: int = 0
    slots: Slots | None = None
    pool: Pool | None = None  # may lend threads to one sample
    seconds: dict[str, float] = field(default_factory=dict)  # by account
    counts: Counter[str] = field(default_factory=Counter)  # images, by the path that they took
    scratch: Scratch = field(default_factory=Scratch)

    def draw_name(self, kind: str, turn: int) -> bytes:
        """Seeds this row's draws in the `turn`th stage of a kind, whatever other stages exist."""
        return f"{kind}/{turn}/{self.seed}/{self.items[self.row]}".encode()


class Stage(ABC):
    """One value in, one value out."""

    name: str  # in errors
    account: str | None = None  # in statistics
    is_user_code = False
    only_rearranges = False  # it never looks into a tensor
    defers = False
    uses_entry_points = False

    @abstractmethod
    def __call__(self, value: Any, context: Context) -> Any: ...


def find_field(sample: Any, names: Sequence[str]) -> str:
    """The first of `names` that the sample has."""
    if type(sample) is not dict and not isinstance(sample, Mapping):
        raise not_a_dict(sample)
    for name in names:
        if name in sample:
            return name
    found = [name for name in sample if not str(name).startswith("__")]
    raise SampleError(
        f"there is no field {';'.join(names)!r}; the sample has {found}. Ask for one of those. "
        "If only some samples lack it, a sample's files may lie apart in the tar: "
        "`wdsload verify` names such keys, and wds-pack regroups them."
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

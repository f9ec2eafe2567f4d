"""What the user has said about a source."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SourceOptions:
    layout: str
    columns: dict[str, str]
    types: dict[str, str]
    draws_splits: bool  # --split was given
    classes: list[str] | None
    root: str | None
    encoding: str | None
    fields: tuple[str, ...] | None
    group_by: str | None
    max_member_size: int
    scratch: str | None

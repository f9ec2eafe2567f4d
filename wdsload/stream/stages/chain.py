"""The one-in, one-out methods that Dataset and MapDataset share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeVar

from wdsload.codecs.decode import Handler, Limits
from wdsload.errors import UsageError
from wdsload.stream.stages.base import Stage
from wdsload.stream.stages.collate import Batched
from wdsload.stream.stages.decoding import Decode
from wdsload.stream.stages.fields import Rename, ToTuple
from wdsload.stream.stages.functions import Calls, Function, Map, MapField, MapItem, name_of
from wdsload.stream.stages.rendering import Render
from wdsload.stream.stages.transform import Transform
from wdsload.transforms import Normalize
from wdsload.transforms.op import GeometricOp, Op

Self = TypeVar("Self", bound="Chain")


class Chain(ABC):
    @abstractmethod
    def _own_steps(self) -> tuple[Any, ...]: ...

    @abstractmethod
    def _with_steps(self: Self, steps: tuple[Any, ...]) -> Self: ...

    @abstractmethod
    def _decode_limits(self) -> Limits: ...

    def transform(
        self: Self,
        fields: str | Sequence[str],
        *ops: Op,
        masks: str | Sequence[str] = (),
        axes: Sequence[int] | None = None,
    ) -> Self:
        """Decodes `fields` and `masks`, and applies one random draw of `ops` to them all.

        Masks keep their values. On arrays, the ops act on the last axes, or on `axes`.
        """
        names, mask_names = _names("fields", fields), _names("masks", masks)
        geometric = [op for op in ops if isinstance(op, GeometricOp)]
        for op in ops:
            if not isinstance(op, GeometricOp | Normalize):
                raise UsageError(
                    f"transform() takes the ops of wdsload.transforms, not {name_of(op)} from "
                    f"{getattr(op, '__module__', 'builtins')}. Run other functions after it, with "
                    "map_dict()."
                )
        if list(ops[: len(geometric)]) != geometric:
            raise UsageError("Normalize must come after the other ops of a transform().")
        if self._on_batches() and (geometric or mask_names):
            raise UsageError("transform() works on samples. Put it before batched().")
        stages: list[Stage] = []
        if not self._on_batches():
            turn = sum(isinstance(stage, Transform) for stage in self._earlier_stages())
            limits = self._decode_limits()
            stages += [Transform(names, mask_names, geometric, axes, limits, turn), Render()]
        stages += [MapField(name, op, 0) for op in ops[len(geometric) :] for name in names]
        steps = list(self._own_steps())
        if steps and isinstance(steps[-1], Decode):  # it would turn a palette's labels into colours
            steps[-1] = steps[-1].leaving(mask_names)
        return self._with_steps((*steps, *stages))

    def decode(
        self: Self,
        *specs: str | Handler,
        only: str | Sequence[str] | None = None,
        handler: None = None,
    ) -> Self:
        """Decodes each field that is still bytes, by its extension.

        Images become uint8 C x H x W tensors, unless one of webdataset's specs or handlers
        says otherwise.
        """
        _refuse_handler(handler)
        if self._on_batches():
            raise UsageError("decode() works on samples. Put it before batched().")
        return self._then(Decode(specs, only, self._decode_limits()))

    def map(self: Self, function: Function, *, handler: None = None) -> Self:
        """Calls `function` on each sample. With an `rng` parameter, it gets a seeded generator."""
        _refuse_handler(handler)
        return self._then(Map(function, self._rng_turn(), self._on_batches()))

    def map_dict(self: Self, *, handler: None = None, **functions: Function) -> Self:
        """Calls each function on the field that it is named for."""
        _refuse_handler(handler)
        chain = self
        for field, function in functions.items():
            chain = chain._then(MapField(field, function, chain._rng_turn()))
        return chain

    def map_tuple(self: Self, *functions: Function | None, handler: None = None) -> Self:
        """Calls each function on the value at its place. None leaves a value as it is."""
        _refuse_handler(handler)
        chain = self
        for index, function in enumerate(functions):
            if function is not None:
                chain = chain._then(MapItem(index, function, chain._rng_turn()))
        return chain

    def rename(
        self: Self, *, keep: bool = True, handler: None = None, **sources: str | Sequence[str]
    ) -> Self:
        """`rename(image="jpg;png")`. Other fields stay, unless `keep` is false."""
        _refuse_handler(handler)
        return self._then(Rename(sources, keep))

    def to_tuple(self: Self, *fields: str, handler: None = None) -> Self:
        """`to_tuple("jpg;png", "cls")`."""
        _refuse_handler(handler)
        return self._then(ToTuple(fields))

    def _then(self: Self, *steps: object) -> Self:
        return self._with_steps((*self._own_steps(), *steps))

    def _earlier_stages(self) -> Sequence[object]:
        return self._own_steps()

    def _on_batches(self) -> bool:
        """Whether the values are batches by now, as far as can be known."""
        for stage in reversed(self._earlier_stages()):
            if not isinstance(stage, Stage):
                return isinstance(stage, Batched)
        return False

    def _rng_turn(self) -> int:
        return sum(isinstance(stage, Calls) and stage.takes_rng for stage in self._earlier_stages())


def _names(argument: str, fields: Any) -> list[str]:
    names = [fields] if isinstance(fields, str) else fields
    if not (isinstance(names, Sequence) and all(isinstance(name, str) for name in names)):
        raise UsageError(
            f"{argument} must be a field's name or a list of names, not {fields!r}, as in "
            'transform("jpg", T.Resize(256)).'
        )
    return list(names)


def _refuse_handler(handler: object) -> None:
    if handler is not None:
        raise UsageError(
            "Stages take no error handler. To pass over bad samples, with their names logged and "
            'the steps unchanged, use Dataset(..., on_error="skip").'
        )

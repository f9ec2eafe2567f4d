"""The one-in, one-out methods that Dataset and MapDataset share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from wdsload.arguments import whole_number
from wdsload.codecs.decode import Handler
from wdsload.codecs.limits import Limits
from wdsload.errors import UsageError
from wdsload.stream.stages.base import FieldNames, Stage
from wdsload.stream.stages.collate import Batched
from wdsload.stream.stages.decoding import Decode
from wdsload.stream.stages.fields import Rename, ToTuple
from wdsload.stream.stages.functions import Function, Map, MapField, MapItem, StageIndex
from wdsload.stream.stages.token_rows import TokenRow
from wdsload.stream.stages.transform import Transform, Views
from wdsload.transforms.engine.passes import unwrapped
from wdsload.transforms.normalize import Normalize
from wdsload.transforms.translation import translate

Self = TypeVar("Self", bound="Chain")


class Chain(ABC):
    @abstractmethod
    def _own_steps(self) -> tuple[Any, ...]: ...

    @abstractmethod
    def _with_steps(self: Self, steps: tuple[Any, ...]) -> Self: ...

    @abstractmethod
    def _decode_limits(self) -> Limits: ...

    def _known_fields(self) -> FieldNames:
        """Every field that a sample may have before the chain's own steps, if an index says."""
        return None

    def transform(
        self: Self,
        fields: str | Sequence[str],
        *ops: Any,
        masks: str | Sequence[str] = (),
        boxes: str | Sequence[str] = (),
        points: str | Sequence[str] = (),
        mask_fill: float | None = None,
        axes: Sequence[int] | None = None,
        each: bool = False,
        exact: bool = True,
    ) -> Self:
        """Decodes fields and augments them in one step, with one random draw for them all.

        fields     A name or a list. "jpg;png" means whichever the sample has.
        ops        wdsload's ops, torchvision's or timm's transforms, or functions.
        masks      Fields of labels for each pixel. They follow the geometry, and keep their values.
        boxes      Fields of N x 4: left, top, right and bottom, in pixels.
        points     Fields of ... x 2, or ... x 3 with a visibility.
        mask_fill  What the masks get where the image is padded.
        axes       The spatial axes of an array, if they are not the last ones.
        each       Gives every field that matches a pattern a draw of its own.
        exact      Changes nothing: every JPEG is decoded at its full size.
        """
        names, mask_names = field_names("fields", fields), field_names("masks", masks)
        if self._on_batches():
            own_ops = list(unwrapped(translate(ops)))
            only_normalizes = all(isinstance(op, Normalize) for op in own_ops)
            if masks or boxes or points or each or not only_normalizes:
                raise UsageError("transform() works on samples. Put it before batched().")
            return self._then(
                *(MapField(name, op, StageIndex()) for op in own_ops for name in names)
            )
        stage = Transform(
            names,
            mask_names,
            ops,
            axes,
            self._decode_limits(),
            self._count_of(Transform),
            boxes=field_names("boxes", boxes),
            points=field_names("points", points),
            mask_fill=mask_fill,
            each=each,
        )
        steps = _leaving_encoded(self._own_steps(), mask_names)
        return self._with_steps(steps)._then(stage)

    def views(
        self: Self,
        field: str,
        /,
        *,
        axes: Sequence[int] | None = None,
        exact: bool = True,
        **views: tuple[int, Any],
    ) -> Self:
        """Replaces `field` by several crops of it, from one decode: `views("jpg", big=(2, ops))`.

        Each of the `views` becomes a list of that many images, each with its own random draw of the
        ops. `axes` and `exact` are as in transform().
        """
        if self._on_batches():
            raise UsageError("views() works on samples. Put it before batched().")
        if not views or not all(
            isinstance(v, tuple | list) and len(v) == 2 and not callable(v[0])
            for v in views.values()
        ):
            raise UsageError(
                'views() needs a count and ops for each name, as in views("jpg", '
                f"big=(2, [T.RandomResizedCrop(224)])), not {views!r}."
            )
        checked = {
            name: (
                whole_number(f"The count of {name}", count),
                ops if isinstance(ops, Sequence) else [ops],
            )
            for name, (count, ops) in views.items()
        }
        limits = self._decode_limits()
        return self._then(Views(field, checked, axes, limits, self._count_of(Views)))

    def decode(
        self: Self,
        *specs: str | Handler,
        only: str | Sequence[str] | None = None,
        handler: None = None,
    ) -> Self:
        """Decodes each field that is still bytes, by its extension.

        specs  webdataset's, such as "pil", or its handlers; "stored", "audio" or "video". Without
               one, images become uint8 C x H x W tensors.
        only   The fields to decode, if not all.
        """
        _refuse_handler(handler)
        if self._on_batches():
            raise UsageError("decode() works on samples. Put it before batched() or bucketed().")
        if self._count_of(TokenRow):
            raise UsageError("decode() works on documents, not on rows. Put it before packed().")
        return self._then(Decode(specs, only, self._decode_limits()))

    def map(self: Self, function: Function, *, handler: None = None) -> Self:
        """Calls `function` on each sample. With an `rng` parameter, it gets a seeded generator."""
        _refuse_handler(handler)
        return self._then(Map(function, self._stage_index(), self._on_batches()))

    def map_dict(self: Self, *, handler: None = None, **functions: Function) -> Self:
        """Calls each of the `functions` on the field that it is named for: `map_dict(jpg=f)`."""
        _refuse_handler(handler)
        chain = self
        for field, function in functions.items():
            chain = chain._then(MapField(field, function, chain._stage_index()))
        return chain

    def map_tuple(self: Self, *functions: Function | None, handler: None = None) -> Self:
        """Calls each of the `functions` on the value at its place. None leaves a value alone."""
        _refuse_handler(handler)
        chain = self
        for index, function in enumerate(functions):
            if function is not None:
                chain = chain._then(MapItem(index, function, chain._stage_index()))
        return chain

    def rename(
        self: Self, *, keep: bool = True, handler: None = None, **sources: str | Sequence[str]
    ) -> Self:
        """Gives new names to the `sources`: `rename(image="jpg;png")`.

        Other fields stay, unless `keep` is false.
        """
        _refuse_handler(handler)
        return self._then(Rename(sources, keep))

    def to_tuple(
        self: Self, *fields: str, handler: None = None, missing_is_error: bool = True
    ) -> Self:
        """Picks `fields`: `to_tuple("jpg;png", "cls")`. A pattern such as "*.jpg" gives a list.

        Unless `missing_is_error`, a field that a sample lacks is None.
        """
        _refuse_handler(handler)
        return self._then(ToTuple(fields, missing_is_error))

    def _then(self: Self, *steps: object) -> Self:
        if any(isinstance(s, Stage) and s.makes_ragged for s in self._earlier_stages()):
            steps = tuple(replace(s, ragged=True) if isinstance(s, Batched) else s for s in steps)
        steps = (*self._own_steps(), *steps)
        fields_after(steps, self._known_fields())
        return self._with_steps(steps)

    def _count_of(self, kind: type) -> int:
        return sum(isinstance(stage, kind) for stage in self._earlier_stages())

    def _earlier_stages(self) -> Sequence[object]:
        return self._own_steps()

    def _on_batches(self) -> bool:
        """Whether the values are batches by now, as far as can be known."""
        for stage in reversed(self._earlier_stages()):
            if not isinstance(stage, Stage):
                return isinstance(stage, Batched)
        return False

    def _stage_index(self) -> StageIndex:
        return StageIndex.after(self._earlier_stages())


def fields_after(steps: Sequence[object], fields: FieldNames) -> FieldNames:
    """Follows `fields` through `steps` as far as it can. Raises for a name that no sample has."""
    for step in steps:
        fields = step.fields_after(fields) if fields and isinstance(step, Stage) else None
    return fields


def _leaving_encoded(steps: Sequence[Any], masks: Sequence[str]) -> tuple[Any, ...]:
    """Keeps the decode() before a transform() from turning a palette's labels into colours."""
    if steps and isinstance(steps[-1], Decode):
        return (*steps[:-1], steps[-1].leaving(masks))
    return tuple(steps)


def field_names(argument: str, fields: Any) -> list[str]:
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

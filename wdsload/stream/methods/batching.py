"""The methods of a Dataset that put samples together: into batches, and into rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

from wdsload.arguments import whole_number
from wdsload.columns.arrow import Values
from wdsload.errors import UsageError
from wdsload.stream.grouping import Grouping
from wdsload.stream.methods.base import RecipeChain
from wdsload.stream.recipe import Recipe
from wdsload.stream.selection import batching
from wdsload.stream.stages.base import Stage
from wdsload.stream.stages.chain import field_names
from wdsload.stream.stages.collate import Batched, Pad
from wdsload.stream.stages.decoding import Decode
from wdsload.stream.stages.functions import check_callable
from wdsload.stream.stages.token_rows import TokenRow
from wdsload.transforms.aspect_ratios import ResizeToNearest

By = str | Callable[[Mapping[str, Values]], Any]  # a column, or a function of the columns


class Batching(RecipeChain):
    def batched(
        self,
        n: int | None = None,
        *,
        max_total: float | None = None,
        by: By | Sequence[By] | None = None,
        too_long: Literal["error", "drop", "alone"] = "error",
        drop_last: bool = False,
        even: bool = True,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pad: Pad = False,
        lists: bool = False,
    ) -> Self:
        """Batches, as many on every rank. Later stages see whole batches.

        n           Samples in a batch.
        max_total   In place of `n`: samples of like length go together, and a batch's count times
                    its longest is at most this.
        by          A column, several, or a function of the columns. With `max_total` it gives the
                    lengths. With `n`, the samples of a batch agree in it.
        too_long    For a sample longer than `max_total`: "drop" it, or deliver it "alone".
        drop_last   Gives full batches only.
        even        Gives every rank as many steps. Turn it off only if ranks need not keep in step.
        collate_fn  Makes a batch of a list of samples, in place of stacking them.
        pad         Pads arrays with zeros, and adds their lengths. A dict names each field's axis.
        lists       Leaves arrays as lists of tensors.
        """
        if self._on_batches():
            raise UsageError("The dataset is batched already. Use batched() or batch_size, once.")
        if collate_fn is not None:
            check_callable("collate_fn", collate_fn)
        if n is not None and max_total is not None:
            raise UsageError("batched() takes a batch size or max_total=, but not both.")
        batched = Batched(0, bool(drop_last), bool(even), collate_fn, pad, lists)
        if max_total is not None or (n is None and by is not None):
            batched = replace(batched, lists=lists or not (pad or collate_fn))
            return self._in_groups(
                *batching.by_length(self._recipe, max_total, by, too_long), batched
            )
        batched = replace(batched, size=whole_number("The batch size", n))
        if by is None:
            return self._then(batched)
        measured = batching.by_values(self._recipe, batched.size, by, batched.drop_last)
        return self._in_groups(*measured, batched)

    def bucketed(
        self,
        field: str,
        sizes: Sequence[Sequence[int]],
        batch_size: int,
        *ops: Any,
        random_crop: bool = True,
        interpolation: Any = "bilinear",
        masks: str | Sequence[str] = (),
        boxes: str | Sequence[str] = (),
        points: str | Sequence[str] = (),
        drop_last: bool = False,
        even: bool = True,
        collate_fn: Callable[[list[Any]], Any] | None = None,
    ) -> Self:
        """Batches of images of one size, chosen by aspect ratio.

        Each image is resized to cover its size, and cropped to it. The fields `original_size` and
        `crop_offset` say how.

        field          The image.
        sizes          The (height, width) pairs to choose from.
        batch_size     Samples in a batch.
        ops            Run after the crop, as in transform().
        random_crop    Crops at a random place, and otherwise in the middle.
        interpolation  As in `transforms.Resize`.

        `masks`, `boxes` and `points` are as in transform(), and `drop_last`, `even` and
        `collate_fn` as in batched().
        """
        resize = ResizeToNearest(sizes, random_crop, interpolation)
        size = whole_number("batch_size", batch_size)
        if self._on_batches():
            raise UsageError("The dataset is batched already. Use bucketed() in place of that.")
        if collate_fn is not None:
            check_callable("collate_fn", collate_fn)
        batching.check_not_resized(self._recipe.all_steps, field)
        recipe, grouping = batching.by_shape(
            self._recipe, field, resize.sizes, size, bool(drop_last)
        )
        if recipe.steps:
            recipe = replace(recipe, steps=_leaving_encoded(recipe.steps, field))
        else:
            recipe = recipe.with_each_source(
                lambda source: replace(source, stages=_leaving_encoded(source.stages, field))
            )
        dataset = self._with(recipe).transform(
            field, resize, *ops, masks=masks, boxes=boxes, points=points
        )
        batched = Batched(size, bool(drop_last), bool(even), collate_fn)
        return self._in_groups(dataset._recipe, grouping, batched)

    def packed(
        self,
        field: str | Sequence[str],
        length: int,
        *,
        by: By | None = None,
        too_long: Literal["error", "drop", "cut", "split"] = "error",
        pad_value: float | Mapping[str, float] = 0,
    ) -> Self:
        """Rows of tokens, each filled with whole documents. Later stages see rows.

        A row has the tokens, `position_ids`, `cu_seqlens`, and a list for each other field.

        field      The tokens; or several fields of one length, such as tokens and labels.
        length     Tokens in a row.
        by         The documents' lengths, if not the field's own: a column, or a function of them.
        too_long   For a document longer than a row: "drop" it, "cut" its end off, or "split" it.
        pad_value  What fills the rest of a row: a number, or a dict with one for each field.
        """
        fields, length = field_names("field", field), whole_number("length", length)
        earlier = [step for step in self._recipe.steps if isinstance(step, Stage)]
        if self._recipe.filters or self._on_batches() or not fields:
            raise UsageError(
                "packed() needs a field, and plans its rows from columns, so it must come before "
                "batched(), select() and compose(). Choose documents with where()."
            )
        recipe, grouping = batching.into_rows(self._recipe, fields[0], length, by, too_long)
        own = [source.stages for source in recipe.sources]
        skips = [source.skips for source in recipe.sources]
        row = TokenRow(fields, length, pad_value, too_long, skips, own, earlier)
        if recipe.mix:  # whose epoch_size counts documents
            return self._with(recipe.grouped(grouping, row))._then()
        rows = replace(recipe, epoch_size=None).grouped(grouping, row)
        return self._with(replace(rows, epoch_size=recipe.epoch_size))._then()

    def _in_groups(self, recipe: Recipe, grouping: Grouping, batched: Batched) -> Self:
        return self._with(self._with(recipe)._then(batched)._recipe.grouped(grouping))


def _leaving_encoded(steps: tuple[Any, ...], field: str) -> tuple[Any, ...]:
    """A decode() at the end would decode all of each image, of which only a crop is needed."""
    if steps and isinstance(steps[-1], Decode):
        return (*steps[:-1], steps[-1].leaving([field]))
    return steps

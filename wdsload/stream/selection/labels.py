"""In a mix, a label number must have one meaning."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from wdsload.errors import UsageError
from wdsload.format import classes
from wdsload.stream.recipe import Grouped, Recipe, Step
from wdsload.stream.stages.base import Stage
from wdsload.stream.stages.functions import Calls


def check_labels(recipe: Recipe) -> None:
    """For the start of a loop, when it is known whether the labels are used."""
    lists = list(_class_lists(recipe, ()))
    if not classes.agree(lists):
        other = next(names for names in lists if not classes.agree([max(lists, key=len), names]))
        shown = (", ".join(names[:5]) for names in (max(lists, key=len), other))
        raise UsageError(
            f"The mixed datasets have different class lists ({'; '.join(shown)}), so a label would "
            "have two meanings. Renumber the labels before mix(), with map_dict(cls=...); or "
            "leave them out, with fields= or to_tuple()."
        )


def _class_lists(recipe: Recipe, later: Sequence[Step]) -> Iterator[list[str]]:
    """Those of the sources whose stored labels are delivered. `later` follows all its steps."""
    for source in recipe.sources:
        if isinstance(source, Grouped):
            inner = source.inner
            if recipe.mix:  # all its steps are its own, and may renumber the labels
                own = tuple(s for s in (*inner.steps, *source.stages) if isinstance(s, Stage))
                inner = inner.with_each(lambda s, own=own: replace(s, stages=s.stages + own))  # type: ignore[misc]
            steps = () if recipe.mix else inner.steps
            yield from _class_lists(replace(inner, steps=steps), (*recipe.steps, *later))
            continue
        for field in set(classes.LABEL_FIELDS).intersection(source.fields or ()):
            names = _followed({field}, source.stages, stops_at_functions=True)
            if source.catalog.classes and _followed(names, (*recipe.steps, *later), False):
                yield source.catalog.classes


def _followed(names: set[str], steps: Sequence[Step], stops_at_functions: bool) -> set[str]:
    """What the stored labels are called after these steps. Empty if they are gone."""
    for step in steps:
        if (
            isinstance(step, Stage)
            and names
            and (stops_at_functions or not isinstance(step, Calls))
        ):
            names = step.follow(names)
    return names

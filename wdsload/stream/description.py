"""What a dataset shows of itself at the prompt."""

from wdsload.arguments import format_size
from wdsload.storage import parent, redact
from wdsload.stream.recipe import Grouped, Recipe, Step
from wdsload.stream.source import Source
from wdsload.stream.stages.base import Stage
from wdsload.stream.stages.collate import Batched
from wdsload.transforms.callables import name_of

_MOST_SHOWN = 8


def describe_recipe(kind: str, recipe: Recipe, *more: str) -> str:
    """A line for each source, then one for the steps, then `more`."""
    return "\n  ".join([f"<wdsload.{kind}", *_lines_of(recipe), *more]) + ">"


def _lines_of(recipe: Recipe) -> list[str]:
    lines, in_mix = [], len(recipe.sources) > 1
    for source in recipe.sources[:_MOST_SHOWN]:
        if isinstance(source, Grouped):
            lines += [*_lines_of(source.inner), _describe_groups(source, in_mix)]
        else:
            lines.append(_describe_source(source, in_mix))
    if len(recipe.sources) > _MOST_SHOWN:
        lines.append(f"... and {len(recipe.sources) - _MOST_SHOWN:,} more sources")
    if recipe.mix and recipe.mix.schedule:
        lines.append(f"schedule: {len(recipe.mix.schedule)} phases; each weight is its largest")
    if recipe.epoch_size:
        lines.append(f"epoch_size: {recipe.epoch_size:,}")
    if recipe.steps:
        lines.append(f"stages: {_chain(recipe.steps)}")
    return lines


def _describe_groups(source: Grouped, in_mix: bool) -> str:
    assert source.inner.grouping
    facts = [source.inner.grouping.call, *[f"weight {source.weight:.3g}"] * in_mix]
    return f"groups: {', '.join([*facts, _chain(source.stages)] if source.stages else facts)}"


def _describe_source(source: Source, in_mix: bool) -> str:
    catalog, shards = source.catalog, len(source.catalog.shards)
    first = catalog.shards[0].url if shards else ""
    facts = [f"{shards:,} shard{'s' * (shards != 1)}"]
    if catalog.counts is None:
        facts.append("uncounted")
    else:
        selected, stored = len(source.view.selection), source.stored.samples
        part = f"{selected:,} of " if selected != stored else ""
        facts = [f"{part}{stored:,} samples", *facts, format_size(int(catalog.sizes.sum()))]
    if fields := source.fields:
        facts.append(
            f"fields {' '.join(fields[:_MOST_SHOWN])}{' ...' * (len(fields) > _MOST_SHOWN)}"
        )
    facts += [f"{source.count:,} from {source.parts.call}"] if source.parts else []
    facts += ["weighted"] * bool(source.weights)
    facts += ["shuffled"] * bool(source.shuffle) + [f"echo {source.echo}"] * (source.echo > 1)
    facts += [f"weight {source.weight:.3g}"] * in_mix
    if source.stages:
        facts.append(_chain(source.stages))
    where = first if first.startswith("pipe:") else parent(first)
    return f"source: {redact(where)} ({', '.join(facts)})"


def _chain(steps: tuple[Step, ...]) -> str:
    return " -> ".join(map(_name_of_step, steps))


def _name_of_step(step: Step) -> str:
    if isinstance(step, Stage):
        return step.name
    if isinstance(step, Batched):
        return f"batched({step.size or 'varying'})"
    return f"compose({name_of(step.function)})"

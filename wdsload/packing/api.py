"""`pack`, which `wds-pack` calls."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any

from wdsload.arguments import parse_size, whole_number
from wdsload.errors import SampleError, UsageError
from wdsload.format import MAX_MEMBER_SIZE
from wdsload.packing import options
from wdsload.packing.convert import Conversions, ImageOptions, prechecked
from wdsload.packing.destination import destination_url
from wdsload.packing.like import Template
from wdsload.packing.packer import Packer, Progress
from wdsload.packing.remedies import fill_in, suggest
from wdsload.packing.sources import SourceOptions, open_source
from wdsload.packing.summary import Summary
from wdsload.storage import Storage, is_local

DEFAULT_SHARD_SIZE = "256MB"


def pack(
    source: Any,
    dest: str | os.PathLike[str],
    *,
    seed: int = 0,
    shuffle: bool = True,
    shard_size: int | str | None = None,
    shard_samples: int | None = None,
    split: Mapping[str, float] | None = None,
    group_by: str | None = None,
    like: Any = None,
    key_prefix: str = "",
    layout: str = "auto",
    columns: Mapping[str, str] | None = None,
    types: Mapping[str, str] | None = None,
    root: str | os.PathLike[str] | None = None,
    encoding: str | None = None,
    fields: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    max_member_size: int | str = MAX_MEMBER_SIZE,
    map: Callable[[dict[str, Any]], Any] | str | None = None,
    to_npy: bool = False,
    allow_pickle: bool = False,
    shorter_side: int | None = None,
    longer_side: int | None = None,
    image_format: str | None = None,
    quality: int | None = None,
    masks: str | Iterable[str] = (),
    plain: str | Iterable[str] = (),
    upright: bool = False,
    drawn_on: str | None = None,
    check_images: bool = False,
    entry_points: bool = True,
    skip_bad: bool = False,
    resume: bool = False,
    append: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    jobs: int | None = None,
    processes: bool = False,
    ray: bool = False,
    scratch: str | os.PathLike[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Packs samples into shuffled shards with an index, and returns a summary.

    The keywords are `wds-pack`'s flags, and docs/packing.md has examples.

    source                     A folder, pattern, manifest, shards, an iterable of dicts, or a
                               dataset.
    dest                       A folder or bucket prefix.
    seed, shuffle              Fix the random order and the splits; or keep the source's order.
    shard_size, shard_samples  The most that a shard holds, as in "256MB", or in samples.
    split                      Shares to set apart, as in `{"val": 0.1}`.
    group_by                   Keeps the samples that agree in this on one side of a split.
    like                       A dataset whose order and shards to follow, for join().
    key_prefix                 Goes in front of each key.
    layout                     How a folder's files make samples.
    columns, types             For a manifest: each column's role, and its type.
    root, encoding             The folder that a manifest's paths start from, and its text encoding.
    fields                     The names of the values, if the source yields tuples.
    classes                    The class names, in the order of their numbers.
    max_member_size            The largest file to accept.
    map                        A function, or "file.py:function", that changes each sample.
    to_npy, allow_pickle       Store tensors and NIfTI as `.npy`; and pickles too, which can run any
                               code.
    shorter_side, longer_side  Shrink images to these sizes.
    image_format, quality      Encode images again.
    masks                      Fields of labels, which are resized without changing a value.
    plain                      Fields that look like masks or pixel coordinates, but are neither.
    upright                    Turns images as their EXIF tag says.
    drawn_on                   Whether annotations fit such images "upright" or as "stored".
    check_images               Decodes each image, to find damaged ones.
    entry_points               Stores what makes crops of JPEGs faster.
    skip_bad                   Lists bad samples and leaves them out, in place of stopping.
    resume, append, overwrite  Finish a stopped job, add to a dataset, or replace it.
    dry_run                    Reports what would be packed, and writes nothing.
    jobs, processes, ray       Tasks at once; in processes or on a Ray cluster, in place of threads.
    scratch                    The folder for temporary files.
    storage_options            Credentials and endpoints, as in docs/buckets.md.
    progress                   Is told how far the job has come.
    """
    arguments = dict(locals())
    if group_by is not None and not split:
        raise UsageError("--group-by keeps groups on one side of a split. Add --split val=0.1.")
    if group_by is not None and append:
        raise UsageError(
            "--append cannot tell which split an earlier job gave each group, so --group-by would "
            "not hold. Pack all the samples again, with --overwrite."
        )
    if like is not None and (split or append or shard_size or shard_samples):
        raise UsageError(
            "--like takes the order and the shards from that dataset. Leave out --split, --append, "
            "--shard-size and --shard-samples."
        )
    if processes and ray:
        raise UsageError("Choose one of --processes and --ray.")
    if not (map is None or isinstance(map, str) or callable(map)):
        raise UsageError(f"map must be a function or 'file.py:function', not {map!r}.")
    if isinstance(map, str) and os.path.isfile(map.rpartition(":")[0]):
        map = os.path.abspath(map)  # a Ray task starts in another folder
    if shard_size is None and shard_samples is None and like is None:
        shard_size = DEFAULT_SHARD_SIZE
    images = ImageOptions(
        shorter_side=options.optional_number("shorter_side", shorter_side),
        longer_side=options.optional_number("longer_side", longer_side),
        image_format=options.check_image_format(image_format),
        quality=options.check_quality(quality),
        masks=options.check_names(masks),
        plain=options.check_names(plain),
        upright=bool(upright),
        drawn_on=options.check_drawn_on(drawn_on),
    )
    settings = options.PackOptions(
        seed=whole_number("seed", seed, 0) % 2**64,
        shuffle=bool(shuffle),
        shard_size=None if shard_size is None else parse_size("shard_size", shard_size),
        shard_samples=options.optional_number("shard_samples", shard_samples),
        shares=options.check_split(split),
        key_prefix=str(key_prefix),
        classes=options.check_classes(classes),
        conversions=Conversions(
            map, bool(to_npy or allow_pickle), allow_pickle, images, check_images
        ),
        entry_points=bool(entry_points),
        skip_bad=skip_bad,
        resume=resume,
        append=append,
        overwrite=overwrite,
        dry_run=dry_run,
        jobs=options.optional_number("jobs", jobs),
        runner="ray" if ray else "processes" if processes else "threads",
        scratch=None if scratch is None else os.fspath(scratch),
    )
    settings.conversions.function()  # a mistyped name should not wait for the listing
    url, storage = destination_url(dest), Storage(storage_options)
    how = SourceOptions(
        layout=layout,
        columns=dict(columns or {}),
        types=dict(types or {}),
        draws_splits=bool(split),
        classes=settings.classes,
        root=None if root is None else os.fspath(root),
        encoding=encoding,
        fields=None if fields is None else options.check_names(fields),
        group_by=group_by,
        max_member_size=parse_size("max_member_size", max_member_size),
        scratch=settings.scratch,
    )
    template = None if like is None else Template(like, storage)
    try:
        records = open_source(source, how, storage)
        if map is None and not settings.conversions.to_npy:  # which make other fields
            records.records = prechecked(records.records, images)
        with closing(Packer(records, url, storage, settings, template, progress)) as packer:
            summary = packer.run()
    except (UsageError, SampleError) as error:
        flags = getattr(error, "flags", ())  # as a table's refusal has them
        message = f"{error}{suggest(*flags) if flags else ''}"
        error.args = (fill_in(message, source, dest, _given(arguments)),)
        raise
    if storage_options and not is_local(url):
        summary.needs_options(storage_options)
    return summary


def _given(arguments: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(pack).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.kind == each.KEYWORD_ONLY}
    return {
        name: arguments[name]
        for name, default in defaults.items()
        if str(arguments[name]) != str(default)
    }

"""One run of `pack`: list the source, lay out the shards, write them, and write the index."""

import logging
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import numpy as np

from wdsload.arguments import format_size
from wdsload.errors import SampleError, UsageError
from wdsload.format import Catalog
from wdsload.packing.builders import builders_for
from wdsload.packing.destination import Destination
from wdsload.packing.hugging_face import write_config
from wdsload.packing.inventory import Inventory, refuse_known_keys, rename_repeats, take_inventory
from wdsload.packing.layout import Integers, cut_shards
from wdsload.packing.like import Template
from wdsload.packing.listing import Listing, text_hash
from wdsload.packing.old_splits import splits_to_remove
from wdsload.packing.options import PackOptions, extend_classes
from wdsload.packing.records import RecordSource
from wdsload.packing.report import write_report
from wdsload.packing.scheduler import write_shards
from wdsload.packing.summary import Part, Summary, notes_on
from wdsload.packing.tasks import TaskOptions
from wdsload.packing.trial import Trial, try_samples
from wdsload.processes import connect_to_ray, usable_cores
from wdsload.storage import Storage, join

Progress = Callable[[str, int, int | None], None]  # stage, samples done, and their total if known

log = logging.getLogger("wdsload")


class Packer:
    """Packs one source into one destination, or into a folder for each split."""

    def __init__(
        self,
        source: RecordSource,
        url: str,
        storage: Storage,
        settings: PackOptions,
        template: Template | None,
        progress: Progress | None,
    ) -> None:
        self._source, self._storage, self._settings = source, storage, settings
        self._progress = progress or (lambda stage, done, total: None)
        if settings.shares and source.splits:
            raise UsageError(
                f"The source is split already, into {' and '.join(source.splits)}. Leave out "
                "--split, or pack one of those folders."
            )
        self._template = template
        if template and source.splits:
            raise UsageError("--like follows one dataset. Pack each split of the source by itself.")
        source.folders += template.folders if template else []
        self._splits = list(settings.shares) or source.splits
        urls = [join(url, name) for name in self._splits]
        source.refuse_destinations([url, *urls])
        self._top = self._open(url)
        if urls and self._top.holds_shards:
            raise UsageError(
                f"{self._top.where} holds a dataset with no splits. Choose another folder."
            )
        self._dests = [self._open(url) for url in urls] or [self._top]
        # An unfinished job goes on whether or not it is told to, even if one split is finished.
        self._resumes = settings.resume or any(dest.unfinished for dest in self._dests)
        if not self._resumes:
            for dest in self._dests:
                dest.refuse_if_taken()
        self._old_splits = []
        if not (self._splits and (settings.append or (self._resumes and not settings.overwrite))):
            self._old_splits = splits_to_remove(storage, url, self._splits, settings.overwrite)
        self._listing = Listing(settings.seed if settings.shuffle else None, settings.scratch)
        self._suffixes: dict[int, str] = {}
        self._builders = builders_for(settings.entry_points)

    def close(self) -> None:
        self._listing.close()

    def run(self) -> Summary:
        settings, listing = self._settings, self._listing
        cores = connect_to_ray() if settings.runner == "ray" else usable_cores()
        jobs = settings.jobs or cores
        kept = [dest.kept for dest in self._dests if dest.kept]
        found = take_inventory(
            self._source,
            listing,
            splits=self._splits,
            shares=settings.shares,
            seed=settings.seed,
            key_prefix=settings.key_prefix,
            first_number=sum(shard.samples or 0 for old in kept for shard in old.shards),
            skip_bad=settings.skip_bad,
            template=self._template,
            progress=lambda done: self._progress("listing", done, None),
        )
        classes = found.classes(settings.classes or self._source.classes)
        for old in kept:
            classes = extend_classes(old, classes, renumbers=bool(found.labels))
        numbers = {name: number for number, name in enumerate(classes or ())}
        options = TaskOptions(
            settings.conversions,
            numbers,
            settings.skip_bad,
            self._storage,
            self._builders,
            keeps_keys=bool(self._template),
        )
        trial = try_samples(listing, options, list(found.fields), jobs)

        identity = {"source": listing.stamps.hexdigest(), "options": settings.identity()}
        if self._template:
            identity["options"] += self._template.identity
        job = f"{text_hash(listing.contents.hexdigest() + identity['options']):016x}"
        summary = Summary(self._source.description, classes=classes, examples=trial.examples)
        summary.inputs = +self._source.inputs
        parts = self._lay_out(found, trial, identity, job, summary)
        if settings.dry_run:
            summary.fields = trial.fields or found.fields
            summary.skipped = len(found.skipped)
            summary.notes += [f"Would skip {bad.origin}: {bad.reason}" for bad in found.skipped[:5]]
        elif parts:
            with self._storage.together(self._top.url), ExitStack() as on_error:
                for dest in parts:
                    dest.begin(identity)
                    on_error.callback(dest.journal.pause)
                write_shards(
                    parts,
                    listing,
                    self._suffixes,
                    options,
                    settings.runner,
                    jobs,
                    lambda done: self._progress("packing", done, len(listing)),
                )
                self._commit(parts, found, job, summary)
                on_error.pop_all()
        if not settings.dry_run:
            self._tidy_up()
        summary.source += self._source.left_out()
        summary.notes[:0] = self._source.notes
        for note in summary.notes:
            log.warning("%s", note)
        return summary

    def _open(self, url: str) -> Destination:
        settings = self._settings
        return Destination(self._storage, url, append=settings.append, overwrite=settings.overwrite)

    def _tidy_up(self) -> None:
        for name in self._old_splits:
            self._open(join(self._top.url, name)).remove()
        if self._splits:
            paths = {
                split: [f"{split}/{name}" for name in dest.shard_names()]
                for split, dest in zip(self._splits, self._dests, strict=True)
            }
            write_config(self._storage, self._top.url, lambda: paths)
        for dest in self._dests:
            dest.tidy_up()

    def _lay_out(
        self, found: Inventory, trial: Trial, identity: dict[str, str], job: str, summary: Summary
    ) -> dict[Destination, list[Integers]]:
        """The record numbers of each shard, for each destination that is still to be written."""
        settings, listing = self._settings, self._listing
        parts: dict[Destination, list[Integers]] = {}
        for dest, numbers in zip(self._dests, found.splits, strict=True):
            sizes = trial.estimate(np.asarray(listing.sizes)[numbers])
            if self._template:
                cuts = self._template.cuts()
            else:
                cuts = cut_shards(sizes, settings.shard_size, settings.shard_samples)
            summary.parts.append(Part(dest.where, len(numbers), len(cuts), int(sizes.sum())))
            if (
                dest.was_finished_by(job)
                and self._resumes
                and (settings.resume or not settings.overwrite)
            ):
                summary.notes.append(f"{dest.where} was finished already.")
                summary.fields = trial.fields or found.fields
                continue
            if dest.kept and dest.was_finished_by(job):
                raise UsageError(f"{dest.where} holds these very samples already.")
            dest.check(identity, settings.resume)
            self._suffixes |= rename_repeats(
                listing, numbers, self._source.repeated_keys == "rename"
            )
            if dest.kept:
                self._refuse_known_keys(numbers, dest, dest.kept)
            parts[dest] = [numbers[cut] for cut in cuts]
        if (
            parts
            and settings.shard_size
            and trial.growth * np.median(listing.sizes) > settings.shard_size
        ):
            summary.notes.append(
                f"Most samples are over the shard size of {format_size(settings.shard_size)}, and "
                "get a shard each. Give the size with a unit, as in 256MB."
            )
        if self._suffixes:
            summary.notes.append(
                f"Keys that came more than once, and now end in ~2, ~3...: {len(self._suffixes):,}."
            )
        return parts

    def _commit(
        self, dests: dict[Destination, list[Integers]], found: Inventory, job: str, summary: Summary
    ) -> None:
        skipped, counts = list(found.skipped), Counter[str]()
        summary.fields = Counter()
        for dest in dests:
            outcomes = dest.outcomes()
            for outcome in outcomes:
                skipped += outcome.skipped
                counts += outcome.counts
                summary.fields += outcome.fields
            shards = [outcome.shard for outcome in outcomes if outcome.shard]
            samples = sum(shard.samples or 0 for shard in shards)
            if not samples:
                first = f" The first bad one was {': '.join(skipped[0])}" if skipped else ""
                raise SampleError(f"No sample is left for {dest.where}.{first}")
            size = sum(shard.size or 0 for shard in shards)
            summary.parts[self._dests.index(dest)] = Part(dest.where, samples, len(shards), size)
        old_fields = {name for dest in dests if dest.kept for name in dest.kept.fields or ()}
        if old_fields and (odd := sorted(old_fields ^ summary.fields.keys())):
            summary.notes.append(f"Only the old samples or only the new have: {', '.join(odd)}.")
        summary.skipped = len(skipped)
        if len(dests) == len(self._dests):  # else it was written before the first index
            summary.report = write_report(
                self._storage, self._top.url, skipped, any(dest.journal.appends for dest in dests)
            )
        summary.notes += notes_on(counts, summary)
        shuffled = self._template.shuffled if self._template else self._settings.shuffle
        extra = {"job": job, "splits": self._splits} if self._splits else {"job": job}
        for dest, cuts in dests.items():
            check = partial(self._refuse_known_keys, np.concatenate(cuts), dest)
            dest.commit(summary.classes, shuffled, extra, check_merge=check)

    def _refuse_known_keys(self, numbers: Integers, dest: Destination, kept: Catalog) -> None:
        refuse_known_keys(self._listing, numbers, kept, self._storage, dest.where)

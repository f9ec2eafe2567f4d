"""One run of `pack`: list the source, lay out the shards, write them, and write the index."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from wdsload.arguments import format_size
from wdsload.errors import SampleError, UsageError
from wdsload.format import Catalog
from wdsload.packing.builders import builders_for
from wdsload.packing.destination import Destination
from wdsload.packing.expansion import Expansion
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
from wdsload.packing.tasks import SeveralSamplesError, TaskOptions
from wdsload.packing.trial import Trial, try_samples
from wdsload.processes import connect_to_ray, usable_cores
from wdsload.storage import Storage, join

Progress = Callable[[str, int, int | None], None]  # stage, samples done, and their total if known

_LEAST_MEANT = 10**6  # bytes; a smaller shard size must fit most samples

log = logging.getLogger("wdsload")


class _Job(NamedTuple):
    """What is known once the source has been listed."""

    name: str  # in the index; the same for a copy of the source
    identity: dict[str, str]  # in the journal
    found: Inventory
    classes: list[str] | None
    options: TaskOptions
    trial: Trial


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
        self._listing = self._new_listing()
        self._suffixes: dict[int, str] = {}
        self._counts = Counter[str]()  # of conversions that ran before the shards were written

    def close(self) -> None:
        self._listing.close()

    def run(self) -> Summary:
        settings, listing = self._settings, self._listing
        cores = connect_to_ray() if settings.runner == "ray" else usable_cores()
        self._jobs = settings.jobs or cores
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
        options = TaskOptions(
            settings.conversions,
            {name: number for number, name in enumerate(classes or ())},
            settings.skip_bad,
            self._storage,
            builders_for(settings.entry_points),
            keeps_keys=bool(self._template),
        )
        identity = {"source": listing.stamps.hexdigest(), "options": settings.identity()}
        if self._template:
            identity["options"] += self._template.identity
        name = f"{text_hash(listing.contents.hexdigest() + identity['options']):016x}"
        job = _Job(
            name, identity, found, classes, options, try_samples(listing, options, self._jobs)
        )
        try:
            summary = self._pack(self._expanded(job) if self._must_expand(job) else job)
        except SeveralSamplesError:  # the trial met no such record
            self._start_again()
            summary = self._pack(self._expanded(job))
        if not settings.dry_run:
            self._tidy_up()
        summary.source += self._source.left_out()
        for note in summary.notes:
            log.warning("%s", note)
        return summary

    def _pack(self, job: _Job) -> Summary:
        summary = Summary([*self._source.description], classes=job.classes)
        summary.examples, summary.inputs = job.trial.examples, +self._source.inputs
        summary.fields = job.trial.fields or job.found.fields
        parts = self._lay_out(job, summary)
        if self._settings.dry_run:
            skipped = job.found.skipped
            summary.skipped = len(skipped)
            summary.notes += [f"Would skip {bad.origin}: {bad.reason}" for bad in skipped[:5]]
            if job.trial.multiplies:
                summary.source.append("  --map makes several samples of each one counted here")
        elif parts:
            with self._storage.together(self._top.url), ExitStack() as on_error:
                for dest in parts:
                    dest.begin(job.identity)
                    on_error.callback(dest.journal.pause)
                write_shards(
                    parts,
                    self._listing,
                    self._suffixes,
                    job.options,
                    self._settings.runner,
                    self._jobs,
                    lambda done: self._progress("packing", done, len(self._listing)),
                )
                self._commit(parts, job, summary)
                on_error.pop_all()
        return summary

    def _must_expand(self, job: _Job) -> bool:
        """If the trial says so, or if the unfinished job that goes on here did."""
        if self._settings.dry_run or all(dest.was_finished_by(job.name) for dest in self._dests):
            return False
        earlier = [journal.identity for dest in self._dests for journal in dest.unfinished]
        return job.trial.multiplies or any(job.identity.items() < old.items() for old in earlier)

    def _expanded(self, job: _Job) -> _Job:
        """The job for the samples that the conversions make, which take the listing's place."""
        settings, inputs = self._settings, self._listing
        for numbers in job.found.splits:
            self._rename_repeats(numbers)
        expansion = Expansion(
            job.options,
            settings.runner,
            self._jobs,
            lambda done: self._progress("listing", done, len(inputs)),
        )
        names: Sequence[str | None] = self._splits
        splits = dict(zip(names or [None], job.found.splits, strict=True))
        records = expansion.records(inputs, splits, self._suffixes)
        self._listing, self._suffixes = self._new_listing(), {}
        with closing(inputs):
            found = take_inventory(
                RecordSource(["what the map function gave"], records),
                self._listing,
                splits=self._splits,
                shares={},
                seed=settings.seed,
                key_prefix="",
                first_number=0,
                skip_bad=settings.skip_bad,
                template=None,
                progress=lambda done: None,
            )
        found.skipped[:0] = job.found.skipped
        self._counts = expansion.counts
        return job._replace(
            identity=job.identity | {"map function's result": self._listing.stamps.hexdigest()},
            found=found,
            options=replace(job.options, conversions=None),
            trial=Trial(job.trial.examples),
        )

    def _start_again(self) -> None:
        for dest in self._dests:
            dest.abandon()
        self._dests = [self._open(dest.url) for dest in self._dests]

    def _new_listing(self) -> Listing:
        settings = self._settings
        return Listing(settings.seed if settings.shuffle else None, settings.scratch)

    def _rename_repeats(self, numbers: Integers) -> None:
        allowed = self._source.repeated_keys == "rename"
        self._suffixes |= rename_repeats(self._listing, numbers, allowed)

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

    def _lay_out(self, job: _Job, summary: Summary) -> dict[Destination, list[Integers]]:
        """The record numbers of each shard, for each destination that is still to be written."""
        settings = self._settings
        parts: dict[Destination, list[Integers]] = {}
        for dest, numbers in zip(self._dests, job.found.splits, strict=True):
            sizes = job.trial.estimate(np.asarray(self._listing.sizes)[numbers])
            if self._template:
                cuts = self._template.cuts()
            else:
                _refuse_tiny_shards(sizes, settings.shard_size)
                cuts = cut_shards(sizes, settings.shard_size, settings.shard_samples)
            summary.parts.append(Part(dest.where, len(numbers), len(cuts), int(sizes.sum())))
            if dest.was_finished_by(job.name):
                if self._resumes and (settings.resume or not settings.overwrite):
                    summary.notes.append(f"{dest.where} was finished already.")
                    continue
                if dest.kept:
                    raise UsageError(f"{dest.where} holds these very samples already.")
            dest.check(job.identity, settings.resume)
            self._rename_repeats(numbers)
            if dest.kept:
                self._refuse_known_keys(numbers, dest, dest.kept)
            parts[dest] = [numbers[cut] for cut in cuts]
        if self._suffixes:
            summary.source.append(f"  repeated keys end in ~2, ~3...: {len(self._suffixes):,}")
        return parts

    def _commit(
        self, dests: dict[Destination, list[Integers]], job: _Job, summary: Summary
    ) -> None:
        skipped, counts = list(job.found.skipped), self._counts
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
            summary.source.append(f"  only the old samples or only the new have: {', '.join(odd)}")
        summary.skipped = len(skipped)
        if len(dests) == len(self._dests):  # else it was written before the first index
            summary.report = write_report(
                self._storage, self._top.url, skipped, any(dest.journal.appends for dest in dests)
            )
        summary.notes += notes_on(counts, summary)
        shuffled = self._template.shuffled if self._template else self._settings.shuffle
        extra = {"job": job.name, "splits": self._splits} if self._splits else {"job": job.name}
        for dest, cuts in dests.items():
            check = partial(self._refuse_known_keys, np.concatenate(cuts), dest)
            dest.commit(summary.classes, shuffled, extra, check_merge=check)

    def _refuse_known_keys(self, numbers: Integers, dest: Destination, kept: Catalog) -> None:
        refuse_known_keys(self._listing, numbers, kept, self._storage, dest.where)


def _refuse_tiny_shards(sizes: Integers, shard_size: int | None) -> None:
    """Such a size is nearly always a number of megabytes or of samples."""
    if shard_size and shard_size < min(_LEAST_MEANT, np.median(sizes)):
        raise UsageError(
            f"Most samples are over the shard size of {format_size(shard_size)}. Give the size "
            "with a unit, as in --shard-size 256MB, or a number of samples with --shard-samples."
        )

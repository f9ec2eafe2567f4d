"""What a dataset holds: its fields, sizes and classes, and how well it is shuffled."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from wdsload.commands.browsing import Browser, SampledRuns
from wdsload.format.catalog import Catalog
from wdsload.format.discovery import may_be_folder
from wdsload.format.folder import Folder
from wdsload.format.shard import Sample, fields_of
from wdsload.storage import Storage, expand, join

_LABEL_FIELDS = ("cls", "class", "label")
_MAX_LABEL = 100  # bytes
_FEWEST_PAIRS = 16  # below this, a verdict on the order would be chance


@dataclass
class FieldSizes:
    samples: int
    smallest: int
    largest: int
    total: int


@dataclass
class Attached:
    shards: int  # that have one
    bytes: int


@dataclass
class Survey:
    shards: int
    samples: int | None
    view_of: int | None  # for a saved view: the samples in the shards that it chooses from
    bytes: int | None
    kind: str  # indexed, counted or uncounted
    counted_by: str | None
    seekable: bool
    shuffled_when_packed: bool
    classes: list[str] | None
    attachments: dict[str, Attached]  # by name
    # The rest describes the samples that were read.
    samples_read: int
    fields: dict[str, FieldSizes]
    labels: dict[str, int]  # commonest first
    label_mixing: float | None  # how often neighbours differ in label, over what chance gives
    keys_ascending: float | None  # the share of neighbours in key order; chance gives a half


def splits_in(source: Sequence[str], storage: Storage) -> list[tuple[str, str]]:
    """The name and URL of each dataset in a folder that has no shards of its own."""
    url, *others = expand(source, storage)
    folder = Folder(url, storage)
    if others or not may_be_folder(url) or folder.index or folder.shard_urls():
        return []
    names = sorted(folder.sub_datasets(), key=lambda name: name != "train")
    return [(name, join(url, name)) for name in names]


def survey(browser: Browser, budget: int | None) -> Survey:
    """Reads about `budget` bytes, or everything if that is None."""
    catalog, sampled = browser.catalog, SampledRuns(browser, budget)
    fields: dict[str, FieldSizes] = {}
    labels: Counter[str] = Counter()
    read = pairs = ascending = label_pairs = label_changes = 0
    for run in sampled.runs():
        last_key, last_label = None, None
        for sample in run:
            read += 1
            _measure(sample, fields)
            key, label = sample["__key__"], label_of(sample, catalog.classes)
            if last_key is not None:
                pairs += 1
                ascending += key > last_key
            if label is not None:
                labels[label] += 1
                label_pairs += last_label is not None
                label_changes += last_label not in (None, label)
            last_key, last_label = key, label

    samples = read if sampled.whole else None
    kind = "uncounted"
    if catalog.counts is not None:
        samples = browser.count
        indexed = catalog.seekable or all(shard.sidecar for shard in catalog.shards)
        kind = "indexed" if indexed else "counted"
    return Survey(
        shards=len(catalog.shards),
        samples=samples,
        view_of=Browser(catalog, browser.reader).count if browser.is_view else None,
        bytes=int(catalog.sizes.sum()) if catalog.sizes.all() else None,
        kind=kind,
        counted_by=catalog.counted_by if catalog.counts is not None else None,
        seekable=catalog.seekable,
        shuffled_when_packed=catalog.shuffled,
        classes=catalog.classes,
        attachments=_attachments(catalog),
        samples_read=read,
        fields=fields,
        labels=dict(labels.most_common()),
        label_mixing=_mixing(labels, label_changes, label_pairs),
        keys_ascending=round(ascending / pairs, 3) if pairs >= _FEWEST_PAIRS else None,
    )


def label_of(sample: Sample, classes: list[str] | None) -> str | None:
    for field in _LABEL_FIELDS:
        if field in sample and len(sample[field]) <= _MAX_LABEL:
            text: str = sample[field].decode("utf-8", "replace").strip()
            if classes and text.isdecimal() and int(text) < len(classes):
                return classes[int(text)]
            return text
    return None


def _attachments(catalog: Catalog) -> dict[str, Attached]:
    shards: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for shard in catalog.shards:
        for attachment in shard.attachments:
            shards[attachment.name] += 1
            sizes[attachment.name] += attachment.size
    return {name: Attached(shards[name], size) for name, size in sizes.items()}


def _measure(sample: Sample, fields: dict[str, FieldSizes]) -> None:
    for field, data in fields_of(sample).items():
        size = len(data)
        sizes = fields.get(field) or fields.setdefault(field, FieldSizes(0, size, size, 0))
        sizes.samples += 1
        sizes.total += size
        sizes.smallest = min(sizes.smallest, size)
        sizes.largest = max(sizes.largest, size)


def _mixing(labels: Counter[str], changes: int, pairs: int) -> float | None:
    if len(labels) < 2 or pairs < _FEWEST_PAIRS:
        return None
    total = labels.total()
    alike_by_chance = sum(n * (n - 1) for n in labels.values()) / (total * (total - 1))
    return round(min(1.0, changes / pairs / (1 - alike_by_chance)), 3)

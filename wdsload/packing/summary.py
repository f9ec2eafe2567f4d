"""What a job did, or would do."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from wdsload.packing.sources.names import is_image
from wdsload.storage import redact

_DECODED = {"cls", "txt", "json", "npy", "npz"}  # others may need a package or a permission
_PUBLIC_OPTIONS = {"anon", "endpoint_url", "profile", "region", "account_name", "project"}
_LOSSES = {  # that the flags asked for
    "dropped": "Samples that the map function left out: {}.",
    "depth": "Images reduced to 8 bits a channel: {}. --image-format png keeps 16.",
    "transparency": (
        "Transparent images that were put on a white ground: {}. --image-format png or webp keeps "
        "transparency."
    ),
}


class Part(NamedTuple):
    """One dataset: the destination, or one split in it."""

    url: str
    samples: int
    shards: int
    size: int


@dataclass
class Summary:
    """After an append, the counts are of the new samples."""

    source: list[str]  # how it was understood, a line each
    parts: list[Part] = field(default_factory=list)
    fields: Counter[str] = field(default_factory=Counter)  # how many samples have each
    classes: list[str] | None = None
    examples: list[str] = field(default_factory=list)  # the first few samples
    inputs: Counter[str] = field(default_factory=Counter)  # each line or file, by what it was
    skipped: int = 0
    report: str | None = None  # where the skipped samples are listed
    notes: list[str] = field(default_factory=list)
    _options: str = field(default="", repr=False)

    @property
    def samples(self) -> int:
        return sum(part.samples for part in self.parts)

    def needs_options(self, options: Mapping[str, Any]) -> None:
        """Puts storage options in `code`, with "..." for each value that may be a secret."""
        shown = {
            name: (redact(value) if isinstance(value, str) else value)
            if name in _PUBLIC_OPTIONS
            else "..."
            for name, value in options.items()
        }
        self._options = f", storage_options={shown!r}"

    @property
    def code(self) -> str:
        """Lines of Python that read the result."""
        names = self._common_fields()
        photos = [name for name in names if is_image(name.partition(";")[0])]
        source = json.dumps(self.parts[0].url, ensure_ascii=not self.parts[0].url.isprintable())
        start = f"dataset = wdsload.Dataset({source}{self._options}).shuffle()"
        if len(photos) == 1 and set(names) == {photos[0], "cls"}:
            field = json.dumps(photos[0])
            return (
                "import wdsload\n"
                "from wdsload import transforms as T\n\n"
                f"{start}\n"
                f"dataset = dataset.transform({field}, T.RandomResizedCrop(224))\n"
                f'dataset = dataset.decode().to_tuple({field}, "cls")\n'
                "for images, labels in wdsload.Loader(dataset, batch_size=64):\n"
                "    print(images.shape, labels.shape)\n"
                "    break\n"
            )
        # Other samples may differ in shape, so how to batch them is the user's choice.
        decodes = all(is_image(name) or name.rpartition(".")[2] in _DECODED for name in self.fields)
        return (
            "import wdsload\n\n"
            f"{start}{'.decode()' if decodes else ''}\n"
            "for sample in dataset:\n"
            "    print({field: type(value).__name__ for field, value in sample.items()})\n"
            "    break\n"
        )

    def _common_fields(self) -> list[str]:
        """The fields, with image formats that stand in for each other joined as "jpg;png"."""
        images = sorted(filter(is_image, self.fields))
        if sum(self.fields[name] for name in images) != self.samples:
            images = []
        others = [name for name in self.fields if name not in images]
        if any(self.fields[name] != self.samples for name in others):
            return []
        return [";".join(images), *others] if images else others


def notes_on(counts: Counter[str], summary: Summary) -> list[str]:
    """What happened while the shards were written."""
    skipped = f"Samples skipped as bad: {summary.skipped:,}. They are listed in {summary.report}."
    losses = [text.format(f"{counts[name]:,}") for name, text in _LOSSES.items() if counts[name]]
    return [skipped, *losses] if summary.skipped else losses

"""Whole training recipes on all cores, against the fastest form of webdataset + torchvision."""

from collections.abc import Mapping
from pathlib import Path

import wdsload
from tools.bench import data
from tools.bench.contender import Contender, started
from tools.bench.harness import Row, Setup, at_least, compare, rate
from tools.bench.slices import in_slices
from tools.bench.usage import cores

TARGETS = {"DeiT": 5.5, "SimCLR": 7.5, "DINO": 8}
RATE = "photos/s"
_FORMS = {"Pillow": "PIL images", "tensor": "tensors"}


def run(setup: Setup) -> list[Row]:
    source = data.warmed(_shards(setup))
    names = "ours", "Compose", "theirs"
    contenders = {n: Contender("tools.bench.recipe_loaders:Epochs", source=source) for n in names}
    with started(contenders):
        return [row for recipe in TARGETS for row in _race(setup, recipe, contenders)]


def _count(setup: Setup) -> int:
    return min(data.photo_count(setup), setup.sized(128, 8) * cores())


def _shards(setup: Setup) -> Path:
    """Few photos, since webdataset is slow under these recipes."""

    def pack(folder: Path) -> None:
        files = data.labelled(data.photo_files(setup))[:count]
        samples = (
            {"__key__": f"{number:05}", "jpg": path.read_bytes(), "cls": label}
            for number, (path, label) in enumerate(files)
        )
        wdsload.pack(samples, folder, shard_samples=-(-count // (2 * cores())))

    count = _count(setup)
    return setup.cached(data.photo_name(setup, f"recipes-{count}"), pack)


def _race(setup: Setup, recipe: str, contenders: Mapping[str, Contender]) -> list[Row]:
    forms = ["ours", "Compose"] if recipe == "SimCLR" else ["ours"]
    racing = {name: contenders[name] for name in (*forms, "theirs")}
    seconds = dict.fromkeys(racing, 1.0)

    def one_round(form: str, workers: int) -> dict[str, float]:
        contenders["theirs"](choose=[recipe, form, workers])
        epochs = in_slices(racing, seconds)
        for name, epoch in epochs.items():
            if epoch["samples"] != _count(setup):
                raise RuntimeError(f"{name} gave {epoch['samples']} of {_count(setup)} samples.")
            seconds[name] = epoch["seconds"]
        return {name: rate(epoch) for name, epoch in epochs.items()}

    for form in forms:
        contenders[form](choose=[recipe, form, 0])
        contenders[form]()
    form = contenders["theirs"](form_for=recipe)
    trials = {count: one_round(form, count) for count in (cores(), 2 * cores())}
    # Beside ours, so that drift between the trials cancels.
    workers = max(trials, key=lambda count: trials[count]["theirs"] / trials[count]["ours"])
    rounds = [one_round(form, workers) for _ in range(setup.rounds)]
    rates = {name: [each[name] for each in rounds] for name in racing}

    name = f"{recipe}'s recipe, against webdataset + torchvision (on {_FORMS[form]})"
    rows = [compare(name, rates["ours"], rates["theirs"], RATE, at_least(TARGETS[recipe]))]
    if "Compose" in rates:  # the same ops run, so the bound only allows for noise
        name = f"{recipe}'s recipe as torchvision's Compose, against wdsload's ops"
        rows.append(compare(name, rates["Compose"], rates["ours"], RATE, at_least(0.95)))
    return rows

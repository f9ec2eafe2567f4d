"""Runs every rank of a job in this process."""

import json
from dataclasses import replace
from itertools import islice

from wdsload import Dataset, Loader


def on_rank(dataset, rank, ranks):
    """As if it had been made with `rank=` and `world_size=`, but without opening it again."""
    return Dataset._of(replace(dataset._recipe, rank=rank, world_size=ranks))


def run(dataset, ranks=1, batch_size=4, state=None, steps=None, epochs=1, **options):
    """The samples that are no padding, and the state after them. Checks the equal steps."""
    samples, lengths, states = [], set(), []
    for rank in range(ranks):
        own = on_rank(dataset, rank, ranks)
        with Loader(own, batch_size, collate_fn=list, **{"threads": 0} | options) as loader:
            if state:
                loader.load_state_dict(state)
            batches = [batch for _ in range(epochs) for batch in islice(loader, steps)]
            if not state and steps is None:
                assert len(batches) == epochs * len(loader)
            samples += [s for batch in batches for s in batch if not s["__padding__"]]
            lengths.add(len(batches))
            states.append(json.loads(json.dumps(loader.state_dict())))
    assert len(lengths) == 1 and all(each == states[0] for each in states)
    return samples, states[0]


def numbers(samples):
    return [int(sample["__key__"][1:]) for sample in samples]

"""Steps through batches by length, buckets and packed rows in step with the other ranks."""

import json
import sys
import threading
from pathlib import Path

import torch
import torch.distributed as dist

from tests.stream.batching.test_promises import KINDS, new_keys
from tests.stream.distributed.jobs import reporting
from wdsload import Dataset, Loader


def main(documents, shapes, checkpoint, stop=None):
    dist.init_process_group("gloo")
    folders, checkpoint = {"documents": documents, "shapes": shapes}, Path(checkpoint)
    states = json.loads(checkpoint.read_bytes()) if checkpoint.exists() else {}
    report = {}
    for kind, (name, verb) in KINDS.items():
        loader = Loader(verb(Dataset(folders[name]).shuffle(buffer="200kB")))
        if kind in states:
            loader.load_state_dict(states[kind])
        report[kind] = []
        for step, batch in enumerate(loader, 1):
            dist.all_reduce(torch.ones(1))  # it would hang if a rank had another number of steps
            report[kind].append(new_keys(loader, batch))
            if str(step) == stop:
                states[kind] = loader.state_dict()
                break
    if stop and dist.get_rank() == 0:
        checkpoint.write_text(json.dumps(states), "utf-8")
    reporting.write(report)
    if stop:
        threading.Event().wait()  # to be killed
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])

"""A numbered dataset, a function whose results tell their sample, and the check of a result."""

import torch

from tests.stream.data import write
from wdsload import Dataset

SAMPLES, SHARD = 120, 20


def source(folder):
    return write(folder, SAMPLES, SHARD)


def results_of(numbers):
    return {
        "embedding.npy": torch.stack([numbers, -numbers], 1).float(),
        "score": numbers / 4,
        "text": [f"[{n}]" for n in numbers.tolist()],
    }


class Model:
    """Notes each sample that it is given, and fails at the first batch after `most` of them."""

    def __init__(self, most=None):
        self.seen, self.most = [], most

    def __call__(self, batch):
        if self.most is not None and len(self.seen) >= self.most:
            raise KeyboardInterrupt
        numbers = batch["cls"] if isinstance(batch, dict) else batch[0]
        assert torch.is_inference_mode_enabled()
        self.seen += numbers.tolist()
        return results_of(numbers)


def check(result, numbers=range(SAMPLES), **options):
    """Each of these samples has its own result, once, and in order."""
    dataset = Dataset(result, **options)
    found = [
        (s["__key__"], s["embedding.npy"].tolist(), s["score.json"], s["text.json"])
        for s in dataset.decode()
    ]
    assert found == [(f"s{n:05d}", [n, -n], n / 4, f"[{n}]") for n in numbers]
    assert dataset.columns["score"].tolist() == [n / 4 for n in numbers]
    assert dataset.columns["text"].tolist() == [f"[{n}]" for n in numbers]

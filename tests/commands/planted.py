"""Pipelines with one slow part each. The delays dwarf the real work, even on a busy machine."""

import time

import numpy as np

import wdsload

DELAY = 0.05


def write(folder, samples=12, size=10, **options):
    with wdsload.ShardWriter(folder, **options) as writer:
        for number in range(samples):
            writer.write({"npy": np.full(size, number, np.uint8), "cls": number % 2})
    return folder


def slow_decoder(field, data):
    if field == ".npy":
        time.sleep(DELAY)


def slow_augment(value):
    time.sleep(DELAY)
    return value


def quick_augment(value):
    return value


def stats_of(dataset, step_time=0, **options):
    with wdsload.Loader(dataset, **options) as loader:
        for _ in loader:
            time.sleep(step_time)
        return loader.stats()

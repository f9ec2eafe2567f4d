"""Runs and resumes the examples for Accelerate and the Trainer."""

import sys

import torch.distributed as dist
from accelerate import Accelerator
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments

import wdsload
from examples import toy_data, with_accelerate, with_hf_trainer
from tests.stream.distributed.jobs import reporting


def whole_and_resumed(setup, example, *options):
    options = [*options, "--save-every", "1", "--epochs", "3"]
    yield setup, reporting.steps_of(example.main, [*options, "--out", setup])
    for name in sys.argv[2:]:
        if name.startswith(f"{setup}/"):
            again = [*options, "--out", f"again/{name}", "--resume", name]
            yield name, reporting.steps_of(example.main, again)


def misuses(data):
    dataset = toy_data.for_training(wdsload.Dataset(f"{data}/train"))
    dataset = with_hf_trainer.as_model_inputs(dataset)
    loader = DataLoader(dataset, 8)
    yield "bare", reporting.error_of(lambda: next(iter(loader)))
    # By default only the first rank reads, and the others would wait for it.
    split = {"dispatch_batches": False}
    settings = TrainingArguments("bare", use_cpu=True, report_to="none", accelerator_config=split)
    trainer = Trainer(with_hf_trainer.Classifier(99), settings, train_dataset=dataset)
    yield "bare in the Trainer", reporting.error_of(trainer.train)
    prepared = trainer.accelerator.prepare(loader)
    yield "bare, prepared", reporting.error_of(lambda: next(iter(prepared)))


def main(data):
    with_accelerate.main([])
    report = dict(whole_and_resumed("accelerate", with_accelerate, "--data", data))
    loader = wdsload.Loader(wdsload.Dataset(f"{data}/train"), 8)
    report["left alone"] = Accelerator(cpu=True).prepare(loader) is loader

    report["accuracy"] = [with_hf_trainer.main([]), with_hf_trainer.main(["--stream"])]
    setups = {
        "map": ["--data", f"{data}/round"],
        "ragged map": ["--data", data],
        "stream": ["--data", data, "--stream"],
        "accumulate": ["--data", data, "--stream", "--accumulate", "2"],
    }
    for setup, options in setups.items():
        report.update(whole_and_resumed(setup, with_hf_trainer, *options))
    larger = [*setups["stream"], "--epochs", "3", "--batch-size", "16", "--out", "larger"]
    report["larger"] = reporting.steps_of(
        with_hf_trainer.main, [*larger, "--resume", "stream/checkpoint-7"]
    )
    report.update(misuses(data))
    reporting.write(report)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])

"""Resumes the Lightning example from every kind of checkpoint. Lightning starts the second rank."""

import logging
import sys
from logging.handlers import BufferingHandler

import lightning as L
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import wdsload
from examples import toy_data, with_lightning
from tests.stream.distributed.jobs import reporting


class AfterValidation(ModelCheckpoint):
    """Lightning would not tell it from a ModelCheckpoint that saves at the epoch's end."""


class Watched(with_lightning.Classifier):
    def __init__(self, workers, batch_size):
        torch.manual_seed(0)
        super().__init__(sys.argv[1], batch_size=batch_size)
        self.workers = workers
        self.sanity_checks, self.validations = [], []

    def train_dataloader(self):
        return wdsload.Loader(self.train_set, self.batch_size, num_workers=self.workers)

    def val_dataloader(self):
        return wdsload.Loader(self.val_set, 1, num_workers=self.workers)

    def on_validation_start(self):
        self.batches = []
        runs = self.sanity_checks if self.trainer.sanity_checking else self.validations
        runs.append(self.batches)

    def validation_step(self, batch):
        super().validation_step(batch)
        real = ~self.trainer.val_dataloaders.padding
        self.batches.append({"samples": batch["cls"][real].tolist()})


def fit(checkpoint=None, save=None, workers=0, train_set=None, batch_size=8, **options):
    callbacks = [
        ModelCheckpoint(save, "batch-{step}", save_top_k=-1, every_n_train_steps=1),
        ModelCheckpoint(save, "epoch-{step}", save_top_k=-1, save_on_train_epoch_end=True),
        AfterValidation(save, "validation-{step}", save_top_k=-1, save_on_train_epoch_end=False),
    ]
    trainer = L.Trainer(
        accelerator="cpu",
        devices=2,
        max_epochs=3,
        callbacks=callbacks if save else [],
        enable_checkpointing=bool(save),
        enable_progress_bar=False,
        enable_model_summary=False,
        logger=False,
        **options,
    )
    module = Watched(workers, batch_size)
    module.train_set = train_set or module.train_set
    steps = reporting.steps_of(trainer.fit, module, ckpt_path=checkpoint)
    return steps, {"sanity checks": module.sanity_checks, "runs": module.validations}


def main():
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    log = BufferingHandler(capacity=1000)
    logging.getLogger("wdsload").addHandler(log)
    report = {"accuracy": with_lightning.main(["--devices", "2"])}
    report["example again"] = reporting.steps_of(with_lightning.main, ["--devices", "2"])
    setups = {
        "plain": {},
        "no validation": {"limit_val_batches": 0},
        "frequent validation": {"val_check_interval": 2},
        "workers": {"workers": 2},
    }
    for setup, options in setups.items():
        report[setup], report[f"{setup}: validations"] = fit(save=setup, **options)
        for name in sys.argv[2:]:
            if name.startswith(f"{setup}/"):
                report[name], report[f"{name}: validations"] = fit(f"{name}.ckpt", **options)
    for size in (16, 4):
        name = f"batches of {size}"
        report[name], report[f"{name}: validations"] = fit(
            "plain/batch-step=7.ckpt", batch_size=size
        )
    bare = wdsload.Dataset(f"{sys.argv[1]}/bare-train", rank=0, world_size=1).shuffle()
    options = {"train_set": toy_data.for_training(bare), "limit_val_batches": 0}
    report["no length"], _ = fit(save="no length", **options)
    for name in ("batch-step=4", "batch-step=8", "batch-step=9", "batch-step=11", "epoch-step=9"):
        report[f"no length/{name}"], _ = fit(f"no length/{name}.ckpt", **options)
    report["warnings"] = [record.getMessage() for record in log.buffer]
    reporting.write(report)


if __name__ == "__main__":
    main()

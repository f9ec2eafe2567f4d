"""The Hugging Face Trainer, on a MapDataset or, with `--stream`, on a Loader.

    torchrun --nproc-per-node 2 -m examples.with_hf_trainer

`--resume runs/with_hf_trainer/checkpoint-5` goes on from that checkpoint.
"""

import math

import torch
from torch.nn import functional as F
from transformers import Trainer, TrainerCallback, TrainerState, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

import wdsload
from examples import toy_data


class Classifier(toy_data.Net):
    def forward(self, pixel_values, labels):
        logits = super().forward(pixel_values)
        return {"loss": F.cross_entropy(logits, labels), "logits": logits}


class SetEpoch(TrainerCallback):
    """Ties a MapDataset's augmentations to the epoch, so that a resumed run draws the same."""

    def on_epoch_begin(self, args, state, control, train_dataloader, **_):
        train_dataloader.dataset.set_epoch(int(state.epoch or 0))


class KeepPosition(TrainerCallback):
    """Keeps a Loader's position in each checkpoint's trainer_state.json."""

    def on_step_end(self, args, state, control, train_dataloader, **_):
        taken = round(state.epoch % 1 * len(train_dataloader))
        state.stateful_callbacks["wdsload"] = [train_dataloader.state_dict(), taken]


class StreamingTrainer(Trainer):
    """Takes a wdsload.Dataset as its train_dataset.

    The stock Trainer works out its place from the step count, as if every epoch had the same
    length. That fails when the ranks or the batch size change, so this one asks the loader.
    """

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.add_callback(KeepPosition)

    def train(self, resume_from_checkpoint=None, **options):
        self.loader = wdsload.Loader(self.train_dataset, self.args.train_batch_size)
        self.usual_updates = self.updates(len(self.loader))
        self.first_epoch = self.batches_taken = self.updates_done = 0
        if resume_from_checkpoint is True:
            resume_from_checkpoint = get_last_checkpoint(self.args.output_dir)
        if resume_from_checkpoint:
            saved = TrainerState.load_from_json(f"{resume_from_checkpoint}/trainer_state.json")
            position, self.batches_taken = saved.stateful_callbacks["wdsload"]
            self.loader.load_state_dict(position)
            self.first_epoch, self.updates_done = position["epoch"], saved.global_step
        return super().train(resume_from_checkpoint, **options)

    def updates(self, batches):
        return math.ceil(batches / self.args.gradient_accumulation_steps)

    def get_train_dataloader(self):
        return self.loader

    def get_resumed_dataloader(self, dataloader, num_batches):
        return dataloader  # it has its position, and need not skip to it

    def set_initial_training_values(self, args, dataloader):
        epochs, *others, max_steps = super().set_initial_training_values(args, dataloader)
        if args.max_steps < 0:
            left = self.updates(len(dataloader) - self.batches_taken)
            later = round((args.num_train_epochs - self.first_epoch - 1) * self.usual_updates)
            max_steps = self.updates_done + left + later
        else:
            epochs = self.first_epoch + max_steps // self.usual_updates + 2  # max_steps ends it
        return epochs, *others, max_steps

    def _init_training_state(self, *args):
        super()._init_training_state(*args)
        return self.first_epoch, self.batches_taken

    def _run_epoch(self, **options):
        batches = len(self.loader)
        lengths = {"steps_in_epoch": batches, "num_update_steps_per_epoch": self.updates(batches)}
        super()._run_epoch(**options | lengths)


def as_model_inputs(dataset):
    # By way of a tuple, since a map from dict to dict keeps __key__, which forward() would get.
    return dataset.to_tuple("jpg", "cls").map(named)


def named(pair):
    return {"pixel_values": pair[0], "labels": pair[1]}


def accuracy(evaluation):
    return {"accuracy": (evaluation.predictions.argmax(1) == evaluation.label_ids).mean()}


def main(argv=None):
    parser = toy_data.parser("with_hf_trainer")
    parser.add_argument("--stream", action="store_true", help="read in order, as buckets need")
    parser.add_argument("--accumulate", type=int, default=1, help="batches in a step")
    parser.add_argument("--resume", help="a checkpoint's folder")
    args = toy_data.parse(parser, argv)
    settings = TrainingArguments(
        str(args.out),
        num_train_epochs=args.epochs,
        per_device_train_batch_size=args.batch_size,
        gradient_accumulation_steps=args.accumulate,
        learning_rate=0.01,
        save_steps=args.save_every,
        use_cpu=not torch.cuda.is_available(),
        report_to="none",
    )

    if args.stream:
        train_set = wdsload.Dataset(f"{args.data}/train").shuffle()
    else:
        train_set = wdsload.MapDataset(f"{args.data}/train")
    val_set = wdsload.MapDataset(f"{args.data}/val")
    torch.manual_seed(0)
    trainer = (StreamingTrainer if args.stream else Trainer)(
        Classifier(len(train_set.classes)),
        settings,
        train_dataset=as_model_inputs(toy_data.for_training(train_set)),
        eval_dataset=as_model_inputs(toy_data.for_validation(val_set)),
        compute_metrics=accuracy,
        callbacks=[] if args.stream else [SetEpoch],
    )
    trainer.train(resume_from_checkpoint=args.resume)
    return trainer.evaluate()["eval_accuracy"]


if __name__ == "__main__":
    main()

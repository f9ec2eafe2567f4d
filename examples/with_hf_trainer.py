"""The Hugging Face Trainer, on a MapDataset or, with `--stream`, on a Loader.

    torchrun --nproc-per-node 2 -m examples.with_hf_trainer

`--resume runs/with_hf_trainer/checkpoint-5` goes on from that checkpoint.
"""

import torch
from torch.nn import functional as F
from transformers import Trainer, TrainerCallback, TrainingArguments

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

    def on_train_begin(self, args, state, control, train_dataloader, **_):
        if state.global_step:
            train_dataloader.load_state_dict(state.stateful_callbacks["wdsload"])

    def on_step_end(self, args, state, control, train_dataloader, **_):
        state.stateful_callbacks["wdsload"] = train_dataloader.state_dict()


class StreamingTrainer(Trainer):
    """Takes a wdsload.Dataset as its train_dataset."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.add_callback(KeepPosition)

    def get_train_dataloader(self):
        return wdsload.Loader(self.train_dataset, self.args.train_batch_size)

    def get_resumed_dataloader(self, dataloader, num_batches):
        return dataloader  # it has its position, and need not skip to it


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

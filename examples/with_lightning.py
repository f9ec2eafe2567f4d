"""Lightning saves and restores a Loader's position with the rest of a checkpoint.

    python -m examples.with_lightning --devices 2

Run it again, and it goes on from its last checkpoint.
"""

import lightning as L
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.nn import functional as F
from torchmetrics import MeanMetric

import wdsload
from examples import toy_data


class Classifier(L.LightningModule):
    def __init__(self, data, batch_size):
        super().__init__()
        self.train_set = toy_data.for_training(wdsload.Dataset(f"{data}/train").shuffle())
        self.val_set = toy_data.for_validation(wdsload.Dataset(f"{data}/val"))
        self.batch_size = batch_size
        self.net = toy_data.Net(len(self.train_set.classes))
        self.accuracy = MeanMetric()

    def train_dataloader(self):
        return wdsload.Loader(self.train_set, self.batch_size)

    def val_dataloader(self):
        return wdsload.Loader(self.val_set, self.batch_size)

    def training_step(self, batch):
        return F.cross_entropy(self.net(batch["jpg"]), batch["cls"])

    def validation_step(self, batch):
        real = ~self.trainer.val_dataloaders.padding.to(self.device)
        right = self.net(batch["jpg"]).argmax(1) == batch["cls"]
        self.accuracy.update(right.float(), weight=real.float())
        self.log("accuracy", self.accuracy, batch_size=len(real))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.02, momentum=0.9)


def main(argv=None):
    parser = toy_data.parser("with_lightning")
    parser.add_argument("--devices", type=int, default=1)
    args = toy_data.parse(parser, argv)

    torch.manual_seed(0)
    checkpoints = ModelCheckpoint(args.out, every_n_train_steps=args.save_every, save_last=True)
    trainer = L.Trainer(
        devices=args.devices, max_epochs=args.epochs, callbacks=[checkpoints], logger=False
    )
    last = args.out / "last.ckpt"
    trainer.fit(Classifier(args.data, args.batch_size), ckpt_path=last if last.exists() else None)
    accuracy = trainer.validate(trainer.lightning_module, verbose=False)[0]["accuracy"]
    trainer.print(f"accuracy {accuracy:.2f}")
    return accuracy


if __name__ == "__main__":
    main()

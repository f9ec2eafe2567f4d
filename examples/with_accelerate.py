"""Accelerate prepares the model and the optimizer. A Loader is split across ranks already.

    torchrun --nproc-per-node 2 -m examples.with_accelerate

`--resume runs/with_accelerate/epoch-1-step-5` goes on from that checkpoint.
"""

import torch
from accelerate import Accelerator
from torch.nn import functional as F

import wdsload
from examples import toy_data


def main(argv=None):
    parser = toy_data.parser("with_accelerate")
    parser.add_argument("--resume", help="a checkpoint's folder")
    args = toy_data.parse(parser, argv)
    accelerator = Accelerator(cpu=not torch.cuda.is_available())

    train_set = toy_data.for_training(wdsload.Dataset(f"{args.data}/train").shuffle())
    val_set = toy_data.for_validation(wdsload.Dataset(f"{args.data}/val"))
    loader = wdsload.Loader(train_set, args.batch_size, device=accelerator.device)
    val_loader = wdsload.Loader(val_set, args.batch_size, device=accelerator.device)

    torch.manual_seed(0)
    model = toy_data.Net(len(train_set.classes))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    model, optimizer = accelerator.prepare(model, optimizer)
    accelerator.register_for_checkpointing(loader)
    if args.resume:
        accelerator.load_state(args.resume)

    for epoch in range(loader.state_dict()["epoch"], args.epochs):
        model.train()
        for step, batch in enumerate(loader, 1):
            optimizer.zero_grad()
            accelerator.backward(F.cross_entropy(model(batch["jpg"]), batch["cls"]))
            optimizer.step()
            if step % args.save_every == 0:
                accelerator.save_state(args.out / f"epoch-{epoch}-step-{step}")
        right, seen = validate(accelerator, model, val_loader)
        accelerator.print(f"epoch {epoch}: {right} of {seen} right", flush=True)
    return accelerator


@torch.no_grad()
def validate(accelerator, model, loader):
    model.eval()
    totals = torch.zeros(2, dtype=torch.int64, device=accelerator.device)
    for batch in loader:
        real = ~loader.padding
        right = model(batch["jpg"]).argmax(1) == batch["cls"]
        totals += torch.stack([right[real].sum(), real.sum()])
    return accelerator.reduce(totals, "sum").tolist()


if __name__ == "__main__":
    main().end_training()

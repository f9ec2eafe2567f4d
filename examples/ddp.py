"""DistributedDataParallel with checkpoints and exact validation.

    torchrun --nproc-per-node 2 -m examples.ddp

Kill it at any point and run it again, on any number of ranks: it goes on from its last checkpoint.
"""

import os

import torch
import torch.distributed as dist
import torch.distributed.nn  # if imported later, it keeps gloo running, which can abort the exit
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

import wdsload
from examples import toy_data


def train(args, device):
    train_set = toy_data.for_training(wdsload.Dataset(f"{args.data}/train").shuffle())
    val_set = toy_data.for_validation(wdsload.Dataset(f"{args.data}/val"))
    loader = wdsload.Loader(train_set, args.batch_size, device=device)
    val_loader = wdsload.Loader(val_set, args.batch_size, device=device)

    torch.manual_seed(0)
    net = toy_data.Net(len(train_set.classes)).to(device)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.02, momentum=0.9)
    parts = {"net": net, "optimizer": optimizer, "loader": loader}
    checkpoint = args.out / "checkpoint.pt"
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, map_location="cpu").items():
            parts[name].load_state_dict(state)
    model = DistributedDataParallel(net)

    for epoch in range(loader.state_dict()["epoch"], args.epochs):
        model.train()
        for step, batch in enumerate(loader, 1):
            optimizer.zero_grad()
            F.cross_entropy(model(batch["jpg"]), batch["cls"]).backward()
            optimizer.step()
            if step % args.save_every == 0:
                save(parts, checkpoint)
        save(parts, checkpoint)
        right, seen = validate(net, val_loader, device)
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: {right} of {seen} right", flush=True)


def save(parts, path):
    if dist.get_rank() == 0:  # the loader's state, like the others, is the same on every rank
        partial = path.with_suffix(".partial")
        torch.save({name: part.state_dict() for name, part in parts.items()}, partial)
        partial.replace(path)


@torch.no_grad()
def validate(net, loader, device):
    net.eval()
    totals = torch.zeros(2, dtype=torch.int64, device=device)
    for batch in loader:
        real = ~loader.padding
        right = net(batch["jpg"]).argmax(1) == batch["cls"]
        totals += torch.stack([right[real].sum(), real.sum()])
    dist.all_reduce(totals)
    return totals.tolist()


def main(argv=None):
    args = toy_data.parse(toy_data.parser("ddp"), argv)
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    train(args, device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

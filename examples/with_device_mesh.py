"""FSDP and tensor parallelism on a device mesh, saved with torch.distributed.checkpoint.

    torchrun --nproc-per-node 4 -m examples.with_device_mesh --tp 2

`--resume runs/with_device_mesh/epoch-1-step-5` goes on from that checkpoint, on any other mesh.
"""

import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import functional as F

import wdsload
from examples import toy_data


def train(args, device):
    shape = (dist.get_world_size() // args.tp, args.tp)
    mesh = init_device_mesh(device.type, shape, mesh_dim_names=("dp", "tp"))
    # Ranks get different batches along "dp", and the same along "tp".
    dataset = toy_data.for_training(wdsload.Dataset(f"{args.data}/train", group=mesh).shuffle())
    loader = wdsload.Loader(dataset, args.batch_size, device=device)

    model = sharded_model(len(dataset.classes), mesh, device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)

    def state():
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, "loader": loader}

    if args.resume:
        dcp.load(saved := state(), checkpoint_id=args.resume)  # which loads the loader in place
        set_state_dict(
            model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"]
        )

    for epoch in range(loader.state_dict()["epoch"], args.epochs):
        for step, batch in enumerate(loader, 1):
            loss = F.cross_entropy(model(batch["jpg"] / 255 - 0.5), batch["cls"])
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            if step % args.save_every == 0:
                dcp.save(state(), checkpoint_id=args.out / f"epoch-{epoch}-step-{step}")
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: loss {loss.item():.3f}", flush=True)


def sharded_model(classes, mesh, device):
    torch.manual_seed(0)
    layers = nn.Flatten(), nn.Linear(3 * toy_data.SIDE**2, 64), nn.ReLU(), nn.Linear(64, classes)
    plan = {"1": ColwiseParallel(), "3": RowwiseParallel()}
    model = parallelize_module(nn.Sequential(*layers).to(device), mesh["tp"], plan)
    return fully_shard(model, mesh=mesh["dp"])


def parse(argv=None):
    parser = toy_data.parser("with_device_mesh")
    parser.add_argument("--tp", type=int, default=1, help="ranks that share one copy of the model")
    parser.add_argument("--resume", help="a checkpoint's folder")
    return toy_data.parse(parser, argv)


def main():
    args, device = parse(), torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    train(args, device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

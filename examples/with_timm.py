"""A training loop made of timm's parts, with a Loader in place of `timm.data.create_loader`.

python -m examples.with_timm
"""

import timm
import timm.utils
import torch
from timm.data import Mixup, create_transform
from timm.loss import SoftTargetCrossEntropy
from timm.optim import create_optimizer_v2
from timm.scheduler import create_scheduler_v2

import wdsload
from examples import toy_data


def create_loader(path, batch_size, device, is_training, **transform_options):
    """Gives (images, labels) on the device, normalised. The options are `create_transform`'s."""
    transform = create_transform(is_training=is_training, **transform_options)
    dataset = wdsload.Dataset(path).shuffle() if is_training else wdsload.Dataset(path)
    dataset = dataset.transform("jpg", transform).decode().to_tuple("jpg", "cls")
    return wdsload.Loader(dataset, batch_size, drop_last=is_training, device=device)


def main(argv=None):
    parser = toy_data.parser("with_timm")
    parser.add_argument("--model", default="test_resnet")
    parser.add_argument("--input-size", type=int, default=32)
    args = toy_data.parse(parser, argv)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    common = {"batch_size": args.batch_size, "device": device, "input_size": args.input_size}
    recipe = {"auto_augment": "rand-m5-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"}
    loader = create_loader(f"{args.data}/train", is_training=True, **common, **recipe)
    val_loader = create_loader(f"{args.data}/val", is_training=False, **common)

    timm.utils.random_seed(0)
    classes = len(loader.dataset.classes)
    model = timm.create_model(args.model, num_classes=classes).to(device)
    optimizer = create_optimizer_v2(model, "adamw", lr=0.003)
    scheduler, _ = create_scheduler_v2(
        optimizer, num_epochs=args.epochs, step_on_epochs=False, updates_per_epoch=len(loader)
    )
    mixup, loss_of = Mixup(mixup_alpha=0.2, num_classes=classes), SoftTargetCrossEntropy()

    for epoch in range(args.epochs):
        model.train()
        for update, (images, labels) in enumerate(loader, epoch * len(loader) + 1):
            images, targets = mixup(images, labels)
            optimizer.zero_grad()
            loss_of(model(images), targets).backward()
            optimizer.step()
            scheduler.step_update(update)
        right, seen = validate(model, val_loader)
        print(f"epoch {epoch}: {right} of {seen} right")
    return right, seen


@torch.no_grad()
def validate(model, loader):
    model.eval()
    right = [(model(images).argmax(1) == labels)[~loader.padding] for images, labels in loader]
    return int(torch.cat(right).sum()), len(torch.cat(right))


if __name__ == "__main__":
    main()

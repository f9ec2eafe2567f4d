"""DeiT's recipe: RandAugment, jitter and erasing on samples, then MixUp or CutMix on batches.

MixUp and CutMix are torchvision's. As a stage of the dataset they get each batch's own random
draws, so a resumed run repeats them too. Needs torchvision.
Run: `python -m examples.deit`, or with `--data FOLDER --size 224` on your own shards.
"""

import torch
from torch import nn
from torchvision.transforms import v2

import wdsload
from examples import toy_data
from wdsload import transforms as T

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def small_network(outputs):
    """Stands in for a vision transformer. It takes images of any size."""
    return nn.Sequential(
        nn.Conv2d(3, 16, kernel_size=4, stride=4),
        nn.GELU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, outputs),
    )


def make_loader(photos, size, batch_size, device):
    classes = len(photos.classes)
    mix = v2.RandomChoice(
        [v2.MixUp(alpha=0.8, num_classes=classes), v2.CutMix(num_classes=classes)]
    )
    dataset = (
        photos.shuffle()
        .transform(
            "jpg",
            T.RandomResizedCrop(size, interpolation="bicubic"),
            T.RandomHorizontalFlip(),
            T.RandAugment(num_ops=2, magnitude=9),
            T.ColorJitter(0.3, 0.3, 0.3),
            T.Normalize(MEAN, STD),
            T.RandomErasing(0.25, value="random"),
        )
        .decode()
        .to_tuple("jpg", "cls")
        .batched(batch_size, drop_last=True)
        .map(mix)  # the labels become N x classes shares
    )
    return wdsload.Loader(dataset, device=device)


def main(argv=None):
    parser = toy_data.parser("deit")
    parser.add_argument("--size", type=int, default=toy_data.SIDE, help="of the crops")
    args = toy_data.parse(parser, argv)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    photos = wdsload.Dataset(f"{args.data}/train")
    model = small_network(len(photos.classes)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    losses = []
    with make_loader(photos, args.size, args.batch_size, device) as loader:
        for epoch in range(args.epochs):
            total = 0.0
            for images, shares in loader:
                loss = nn.functional.cross_entropy(model(images), shares, label_smoothing=0.1)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                total += loss.item()
            losses.append(total / len(loader))
            print(f"epoch {epoch}: loss {losses[-1]:.3f}")
    return losses


if __name__ == "__main__":
    main()

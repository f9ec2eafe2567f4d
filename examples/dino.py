"""DINO: a student learns to match a teacher across two large and eight small views of a photo.

`views` decodes each photo once for all ten.
Run: `python -m examples.dino`, or with `--data FOLDER --sizes 224 96` on your own shards.
"""

import copy

import torch

import wdsload
from examples import toy_data
from examples.deit import MEAN, STD, small_network
from wdsload import transforms as T

OUTPUTS = 32


def make_loader(photos, large, small, batch_size, device):
    def recipe(size, scale, blur, solarize=0.0):
        return [
            T.RandomResizedCrop(size, scale, interpolation="bicubic"),
            T.RandomHorizontalFlip(),
            T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8),
            T.RandomGrayscale(0.2),
            T.RandomApply([T.GaussianBlur(23)], p=blur),
            T.RandomSolarize(128, p=solarize),
            T.Normalize(MEAN, STD),
        ]

    dataset = photos.shuffle().views(
        "jpg",
        first=(1, recipe(large, (0.4, 1.0), blur=1.0)),
        second=(1, recipe(large, (0.4, 1.0), blur=0.1, solarize=0.2)),
        small=(8, recipe(small, (0.05, 0.4), blur=0.5)),
    )
    return wdsload.Loader(dataset, batch_size, drop_last=True, device=device)


def dino_loss(predictions, targets):
    """Each of the teacher's views is the target for all of the student's other views."""
    losses = [
        torch.nn.functional.cross_entropy(prediction / 0.1, target)
        for seen, target in enumerate(targets)
        for shown, prediction in enumerate(predictions)
        if shown != seen
    ]
    return torch.stack(losses).mean()


def main(argv=None):
    parser = toy_data.parser("dino")
    parser.add_argument("--sizes", type=int, nargs=2, default=(24, 12), help="large and small")
    args = toy_data.parse(parser, argv)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    photos = wdsload.Dataset(f"{args.data}/train")
    student = small_network(OUTPUTS).to(device)
    teacher = copy.deepcopy(student).requires_grad_(False)
    centre = torch.zeros(OUTPUTS, device=device)
    optimizer = torch.optim.AdamW(student.parameters(), 1e-3)
    losses = []
    with make_loader(photos, *args.sizes, args.batch_size, device) as loader:
        for epoch in range(args.epochs):
            total = 0.0
            for batch in loader:
                large = batch["first"] + batch["second"]  # lists of N x C x H x W
                outputs = [teacher(view) for view in large]
                targets = [((output - centre) / 0.04).softmax(1) for output in outputs]
                loss = dino_loss([student(view) for view in large + batch["small"]], targets)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                centre.lerp_(torch.cat(outputs).mean(0), 0.1)
                for old, new in zip(teacher.parameters(), student.parameters(), strict=True):
                    old.lerp_(new.detach(), 0.004)
                total += loss.item()
            losses.append(total / len(loader))
            print(f"epoch {epoch}: loss {losses[-1]:.3f}")
    return losses


if __name__ == "__main__":
    main()

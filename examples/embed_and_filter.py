"""Stores a ResNet's embedding and confidence for each photo, and trains on the confident ones.

    python -m examples.embed_and_filter

It downloads timm's ResNet-18 (47 MB). `--data` names a dataset that was packed from class folders
of JPEGs. Without it, the photos are crops of scikit-image's, and a quarter of them are blank.
"""

import argparse
import io
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torch.nn import functional as F

import wdsload
from wdsload import transforms as T


def embed(data, dest, device):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval().to(device)
    normalize = T.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])

    def embedding_and_score(batch):
        embedding = model.forward_head(model.forward_features(batch["jpg"]), pre_logits=True)
        confidence = model.get_classifier()(embedding).softmax(1).amax(1)
        return {"embedding.npy": embedding.half(), "confidence": confidence}

    photos = wdsload.Dataset(data).transform("jpg", T.Resize(160), T.CenterCrop(160), normalize)
    wdsload.precompute(photos, embedding_and_score, dest, batch_size=16, device=device)


def confident(data, embeddings):
    joined = wdsload.Dataset(data, fields=["cls"]).join(embeddings)  # no photo is read again
    return joined.where(lambda c: c["confidence"] > np.median(c["confidence"]))


def train(dataset, device, epochs=10):
    torch.manual_seed(0)
    head = torch.nn.Linear(512, len(dataset.classes)).to(device)
    optimizer = torch.optim.Adam(head.parameters(), 0.01)
    pairs = dataset.shuffle().decode().to_tuple("embedding.npy", "cls")
    loader, losses = wdsload.Loader(pairs, batch_size=16, device=device), []
    for epoch in range(epochs):
        for embeddings, labels in loader:
            loss = F.cross_entropy(head(embeddings.float()), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        losses.append(loss.item())
        print(f"epoch {epoch}: loss {losses[-1]:.3f}")
    return losses


def make_photos(folder, count=64):
    from skimage import data

    names, rng = ["chelsea", "coffee", "rocket"], np.random.default_rng(0)
    photos = [getattr(data, name)() for name in names]
    with wdsload.ShardWriter(folder, classes=names, shard_samples=16) as writer:
        for number in range(count):
            label, (top, left) = number % 3, rng.integers(0, 40, 2)
            pixels, is_blank = photos[label][top : top + 260, left : left + 400], number % 4 == 0
            if is_blank:
                pixels = np.full_like(pixels, rng.integers(256))
            Image.fromarray(pixels).save(jpg := io.BytesIO(), "JPEG")
            key = f"{'blank' if is_blank else 'photo'}-{number}"
            writer.write({"__key__": key, "jpg": jpg.getvalue(), "cls": label})


def main(argv=None):
    parser = argparse.ArgumentParser("embed_and_filter")
    parser.add_argument("--data", type=Path, help="a packed dataset, with jpg and cls")
    parser.add_argument("--out", type=Path, default=Path("runs", "embed_and_filter"))
    args = parser.parse_args(argv)
    data = args.data or args.out / "photos"
    if not (args.data or data.exists()):
        make_photos(data)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    embed(data, args.out / "embeddings", device)
    dataset = confident(data, args.out / "embeddings")
    print(f"Kept {dataset.num_samples} of {wdsload.Dataset(data).num_samples} photos.")
    return dataset, train(dataset, device)


if __name__ == "__main__":
    main()

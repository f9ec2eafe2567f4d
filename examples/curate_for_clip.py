"""Curates shards as img2dataset writes them, and trains a tiny CLIP on the result.

No tar is rewritten: scores become columns, new captions are joined by key, and the choice is saved
as a view. Halfway, the run is stopped and goes on with another mix.
Run: `python examples/curate_for_clip.py`
"""

import io
import json
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image
from torch.nn.functional import cross_entropy, normalize

import wdsload
from wdsload import transforms as T

COLOURS = {"red": (200, 50, 50), "green": (50, 200, 50), "blue": (50, 50, 200)}
WORDS = ["a", "picture", "in", *COLOURS]
SIDE = 16


def make_crawl(folder: Path, shards: int = 3, per_shard: int = 100) -> list[dict]:
    """Stands in for img2dataset: tars, tables and statistics, with some failed downloads."""
    folder.mkdir()
    rng, found = np.random.default_rng(0), []
    for shard in range(shards):
        rows = []
        with tarfile.open(folder / f"{shard:05}.tar", "w") as tar:
            for number in rng.permutation(per_shard):
                key, failed = f"{shard:05}{number:04}", rng.random() < 0.1
                colour = str(rng.choice(list(COLOURS), p=[0.7, 0.2, 0.1]))
                row = {"key": key, "caption": f"IMG_{number}.JPG", "punsafe": rng.random() ** 4}
                rows.append(row | {"status": "failed_to_download" if failed else "success"})
                if failed:
                    continue
                pixels = rng.normal(COLOURS[colour], 30, (rng.integers(24, 96), 64, 3))
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
                    jpg := io.BytesIO(), "JPEG"
                )
                for field, data in {"jpg": jpg.getvalue(), "txt": row["caption"].encode()}.items():
                    member = tarfile.TarInfo(f"{key}.{field}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
                found.append({"key": key, "colour": colour, "similarity": rng.normal(0.3, 0.05)})
        pq.write_table(pa.Table.from_pylist(rows), folder / f"{shard:05}.parquet")
        successes = sum(row["status"] == "success" for row in rows)
        (folder / f"{shard:05}_stats.json").write_text(
            json.dumps({"successes": successes}), "utf-8"
        )
    return found


def command(*arguments: object) -> None:
    """Runs `wdsload ...`, as you would in a shell."""
    subprocess.run([sys.executable, "-m", "wdsload.cli.main", *map(str, arguments)], check=True)


def curate(folder: Path) -> Path:
    crawl, scores, captions = (
        folder / "crawl",
        folder / "scores.parquet",
        folder / "captions.parquet",
    )
    found = make_crawl(crawl)
    # These two tables stand in for the output of a scoring model and of a captioning model.
    pq.write_table(pa.Table.from_pylist(found), scores)
    texts = [{"key": row["key"], "txt": f"a picture in {row['colour']}"} for row in found]
    pq.write_table(pa.Table.from_pylist(texts), captions)

    command("index", crawl)  # records sizes, and takes punsafe from img2dataset's tables
    command("columns", crawl, "--add", scores)
    good = wdsload.Dataset(crawl).where(
        lambda c: (c["similarity"] > 0.28) & (c["punsafe"] < 0.5) & (c["height"] >= 32)
    )
    good.join(captions, clash="replace").save(folder / "good")
    command("columns", folder / "good")
    return folder / "good"


def make_loader(view: Path, share_of_best: float) -> wdsload.Loader:
    good = wdsload.Dataset(view)
    best = good.where(lambda c: c["similarity"] > np.quantile(c["similarity"], 0.75))
    weights = [1 - share_of_best, share_of_best]
    dataset = wdsload.mix([good.balanced("colour"), best], weights, epoch_size=960).shuffle()
    return wdsload.Loader(dataset.transform("jpg", T.RandomResizedCrop(SIDE)).decode(), 16)


class TinyClip(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.image = torch.nn.Linear(3 * SIDE * SIDE, 8)
        self.text = torch.nn.EmbeddingBag(len(WORDS), 8)

    def forward(self, images: torch.Tensor, captions: list[str]) -> torch.Tensor:
        tokens = torch.tensor([[WORDS.index(word) for word in text.split()] for text in captions])
        pictures = normalize(self.image(images.flatten(1) / 255 - 0.5))
        logits, pairs = 10 * pictures @ normalize(self.text(tokens)).T, torch.arange(len(images))
        return (cross_entropy(logits, pairs) + cross_entropy(logits.T, pairs)) / 2


def main() -> list[float]:
    torch.manual_seed(0)
    model, losses, state = TinyClip(), [], None
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    with tempfile.TemporaryDirectory() as scratch:
        view = curate(Path(scratch))
        for share_of_best in (0.1, 0.6):
            seen: Counter[str] = Counter()
            with make_loader(view, share_of_best) as loader:
                if state:
                    loader.load_state_dict(state)  # each source goes on where it was
                for batch in islice(loader, len(loader) // 2):
                    loss = model(batch["jpg"], batch["txt"])
                    optimiser.zero_grad()
                    loss.backward()
                    optimiser.step()
                    losses.append(loss.item())
                    seen.update(text.split()[-1] for text in batch["txt"])
                state = loader.state_dict()
            print(f"{share_of_best:.0%} from the best: loss {losses[-1]:.2f}, colours {dict(seen)}")
    return losses


if __name__ == "__main__":
    main()

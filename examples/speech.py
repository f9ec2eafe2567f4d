"""Speech recognition on batches of like durations, with checkpoints.

    python -m examples.speech

Without `--data`, it makes up a language in which each letter is a tone. Kill it at any point and
run it again: it goes on from its last checkpoint, with the batches that it had not seen.
"""

import argparse
import io
import string
from pathlib import Path

import numpy as np
import soundfile
import torch
from torch import nn
from torch.nn import functional as F

import wdsload
from wdsload import transforms as T

RATE, WINDOW, HOP = 16000, 320, 640
LETTERS = "_ '" + string.ascii_uppercase  # the first is CTC's blank


def made_up_utterances(count):
    rng = np.random.default_rng(0)
    time = np.arange(RATE // 8) / RATE
    for length in rng.lognormal(2, 0.5, count).clip(2, 30).astype(int):
        letters = rng.integers(3, 9, length)
        tones = [
            np.sin(2 * np.pi * 300 * letter * time) * np.hanning(len(time)) for letter in letters
        ]
        soundfile.write(file := io.BytesIO(), np.concatenate(tones) / 2, RATE, format="FLAC")
        yield {"flac": file.getvalue(), "txt": "".join(LETTERS[letter] for letter in letters)}


def letters_of(text):
    return torch.tensor([LETTERS.index(c) for c in text.upper() if c in LETTERS[1:]])


def make_loader(data, seconds):
    dataset = (
        wdsload.Dataset(data)
        .shuffle()
        .transform("flac", T.Resample(RATE, mono=True))
        .decode()
        .map_dict(txt=letters_of)
        .batched(max_total=seconds, by="duration", pad=True)  # packing recorded the durations
    )
    return wdsload.Loader(dataset)


def loss_of(net, batch):
    window = torch.hann_window(WINDOW)
    spectrum = torch.stft(batch["flac"][:, 0], WINDOW, HOP, window=window, return_complex=True)
    scores = net(spectrum.abs().log1p()).permute(2, 0, 1).log_softmax(2)
    frames = batch["flac.lengths"] // HOP + 1
    return F.ctc_loss(scores, batch["txt"], frames, batch["txt.lengths"], zero_infinity=True)


def train(args):
    loader = make_loader(args.data, args.seconds)
    torch.manual_seed(0)
    net = nn.Sequential(
        nn.Conv1d(WINDOW // 2 + 1, 64, 3, padding=1), nn.ReLU(), nn.Conv1d(64, len(LETTERS), 1)
    )
    optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
    parts = {"net": net, "optimizer": optimizer, "loader": loader}
    checkpoint = args.out / "checkpoint.pt"
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)

    for epoch in range(loader.state_dict()["epoch"], args.epochs):
        for step, batch in enumerate(loader, 1):
            optimizer.zero_grad()
            loss = loss_of(net, batch)
            loss.backward()
            optimizer.step()
            if step % args.save_every == 0:
                save(parts, checkpoint)
                print(f"epoch {epoch}: loss {loss.item():.3f} on {len(batch['txt'])} utterances")
        save(parts, checkpoint)
    return net


def save(parts, path):
    partial = path.with_suffix(".partial")
    torch.save({name: part.state_dict() for name, part in parts.items()}, partial)
    partial.replace(path)


def main(argv=None):
    parser = argparse.ArgumentParser("speech")
    parser.add_argument("--data", help="shards with flac and txt, as wds-pack makes of LibriSpeech")
    parser.add_argument("--out", type=Path, default=Path("runs", "speech"), help="for checkpoints")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--seconds", type=float, help="in a batch; default: 200, or 10 if made up")
    parser.add_argument("--save-every", type=int, default=5, help="steps")
    args = parser.parse_args(argv)
    args.out.mkdir(parents=True, exist_ok=True)
    args.seconds = args.seconds or (200 if args.data else 10)
    if not args.data:
        args.data = args.out / "data"
        if not (args.data / "shardindex.json").exists():
            wdsload.pack(made_up_utterances(120), args.data, overwrite=True)
    return train(args)


if __name__ == "__main__":
    main()

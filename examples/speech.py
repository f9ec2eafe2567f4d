"""Speech recognition on three weighted corpora, in batches of like durations.

    python -m examples.speech
    torchrun --nproc-per-node 2 -m examples.speech

Without `--data`, it makes up a language in which each letter is a tone. Kill it at any point and
run it again, on any number of ranks: it goes on from its last checkpoint.
"""

import io
import string

import numpy as np
import soundfile
import torch
from torch import nn
from torch.nn import functional as F

import wdsload
from examples import train_loop
from wdsload import transforms as T

RATE, WINDOW, HOP = 16000, 320, 640
LETTERS = "_ '" + string.ascii_uppercase  # the first is CTC's blank
# The utterances of each made-up corpus, their usual number of letters, and their sample rate.
CORPORA = {"books": (80, 12, 16000), "calls": (30, 6, 8000), "commands": (10, 3, 48000)}


def made_up_utterances(name, count, usual_length, rate):
    rng = np.random.default_rng(count)
    time = np.arange(rate // 8) / rate
    lengths = (usual_length * rng.lognormal(0, 0.4, count)).clip(2, 30).astype(int)
    for number, length in enumerate(lengths):
        letters = rng.integers(3, 9, length)
        tones = [np.sin(2 * np.pi * 300 * each * time) * np.hanning(len(time)) for each in letters]
        soundfile.write(file := io.BytesIO(), np.concatenate(tones) / 2, rate, format="FLAC")
        text = "".join(LETTERS[each] for each in letters)
        yield {"__key__": f"{name}/{number}", "flac": file.getvalue(), "txt": text}


def letters_of(text):
    return torch.tensor([LETTERS.index(c) for c in text.upper() if c in LETTERS[1:]])


def make_loader(folders, weights, epoch_size, seconds):
    corpora = [wdsload.Dataset(folder).shuffle() for folder in folders]
    dataset = (
        wdsload.mix(corpora, weights, epoch_size=epoch_size)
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


def main(argv=None):
    parser = train_loop.parser("speech")
    parser.add_argument("--data", nargs="+", help="datasets with flac and txt, such as LibriSpeech")
    parser.add_argument("--weights", nargs="+", type=float, default=[5, 3, 2], help="one for each")
    parser.add_argument("--epoch-size", type=int, default=150, help="utterances, over all ranks")
    parser.add_argument("--seconds", type=float, help="in a batch; default: 200, or 8 if made up")
    args = parser.parse_args(argv)
    folders = args.data or [
        train_loop.pack_once(made_up_utterances(name, *corpus), args.out / name)
        for name, corpus in CORPORA.items()
    ]
    seconds = args.seconds or (200 if args.data else 8)
    loader = make_loader(folders, args.weights, args.epoch_size, seconds)
    torch.manual_seed(0)
    net = nn.Sequential(
        nn.Conv1d(WINDOW // 2 + 1, 64, 3, padding=1), nn.ReLU(), nn.Conv1d(64, len(LETTERS), 1)
    )
    return train_loop.train(net, loader, loss_of, args, lr=0.01)


if __name__ == "__main__":
    main()

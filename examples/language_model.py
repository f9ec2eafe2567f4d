"""A small Llama from transformers, on packed rows.

    python -m examples.language_model
    torchrun --nproc-per-node 2 -m examples.language_model

Its documents are the docstrings of some of Python's own modules, and its tokens are bytes. Kill it
at any point and run it again, on any number of ranks: it goes on from its last checkpoint.
"""

import importlib
import inspect

import numpy as np
import torch
from transformers import LlamaConfig, LlamaForCausalLM

import wdsload
from examples import train_loop

LENGTH = 256
IGNORED = -100  # a label that transformers leaves out of the loss
MODULES = ("argparse", "calendar", "heapq", "inspect", "logging", "random")


def docstrings():
    for module in map(importlib.import_module, MODULES):
        for name, member in inspect.getmembers(module, callable):
            if text := inspect.getdoc(member):
                tokens = np.frombuffer(text.encode(), np.uint8)
                yield {"__key__": f"{module.__name__}/{name}", "npy": tokens}


def with_labels(document):
    return document | {"labels": document["npy"]}


def make_loader(data, batch_size):
    documents = wdsload.Dataset(data).shuffle().decode().map(with_labels)
    rows = documents.packed(
        ["npy", "labels"], LENGTH, too_long="split", pad_value={"labels": IGNORED}
    )
    return wdsload.Loader(rows, batch_size)


def make_model():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=256, num_hidden_layers=1, **sizes))


def loss_of(model, batch):
    # A document's first token does not follow from the document before it.
    labels = batch["labels"].masked_fill(batch["position_ids"] == 0, IGNORED)
    # transformers tells the documents apart by position_ids, but only with no attention_mask and
    # no cache. Otherwise each one silently attends to those before it.
    output = model(batch["npy"], position_ids=batch["position_ids"], labels=labels, use_cache=False)
    return output.loss


def main(argv=None):
    parser = train_loop.parser("language_model")
    parser.add_argument("--data", help="a packed dataset with tokens below 256 in the field npy")
    parser.add_argument("--batch-size", type=int, default=4, help="rows on each rank")
    args = parser.parse_args(argv)
    data = args.data or train_loop.pack_once(docstrings(), args.out / "data")
    torch.manual_seed(0)
    return train_loop.train(make_model(), make_loader(data, args.batch_size), loss_of, args, 3e-3)


if __name__ == "__main__":
    main()

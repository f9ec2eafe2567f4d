import numpy as np
import pytest
import torch

import wdsload

pytest.importorskip("transformers")

from examples import language_model


def test_it_learns_and_goes_on_from_its_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(language_model, "MODULES", ["heapq", "random"])
    (first,) = language_model.main(["--out", str(tmp_path), "--epochs", "1"])
    (second,) = language_model.main(["--out", str(tmp_path), "--epochs", "2"])
    assert second < first < np.log(256)


@torch.no_grad()
def test_the_loss_on_packed_rows_is_that_of_the_documents_run_apart(tmp_path, seeded):
    length = language_model.LENGTH
    documents = [torch.randint(256, (n,)) for n in (2, 5, 9, 30, 70, 120, length, 2 * length + 40)]
    wdsload.pack([{"npy": tokens.byte().numpy()} for tokens in documents], tmp_path)
    model = language_model.make_model().double()
    for weights in model.parameters():
        weights.normal_(0, 0.5)  # so that it matters what a token attends to
    pieces = [piece[None] for tokens in documents for piece in tokens.split(length)]
    apart = [model(piece, labels=piece).loss for piece in pieces]
    expected = np.average(apart, weights=[piece.numel() - 1 for piece in pieces])

    (batch,) = language_model.make_loader(tmp_path, batch_size=16)
    assert len(batch["npy"]) < len(pieces) and (batch["labels"] == language_model.IGNORED).any()
    assert language_model.loss_of(model, batch).item() == pytest.approx(expected, rel=1e-6)

import re

import torch

from examples import language_model


def test_it_learns_and_goes_on_from_its_checkpoint(tmp_path, capsys):
    for epochs in ("1", "2"):
        language_model.main(["--out", str(tmp_path), "--epochs", epochs])
    lines = re.findall(r"epoch (\d): loss ([\d.]+)", capsys.readouterr().out)
    assert [epoch for epoch, _ in lines] == ["0", "1"]
    assert float(lines[1][1]) < float(lines[0][1]) < 5


def test_a_document_does_not_see_the_one_before_it():
    model, positions = language_model.Model(), torch.tensor([[0, 1, 2, 0, 1]])
    first, second = (model(torch.tensor([[n, n, n, 7, 8]]), positions) for n in (1, 2))
    assert torch.allclose(first[:, 3:], second[:, 3:]) and not torch.allclose(first, second)

import pytest
import torch

from examples import speech


def test_it_learns_and_a_killed_run_ends_with_the_same_weights(tmp_path, monkeypatch, capsys):
    def train(name):
        return speech.main(["--out", str(tmp_path / name), "--epochs", "2", "--save-every", "3"])

    unbroken = train("unbroken")
    losses = [float(line.split()[3]) for line in capsys.readouterr().out.splitlines()]
    assert losses[-1] < losses[0] / 2

    steps, loss_of = iter(range(7)), speech.loss_of

    def killed_after_seven(net, batch):
        if next(steps, None) is None:
            raise KeyboardInterrupt
        return loss_of(net, batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(speech, "loss_of", killed_after_seven)
        train("killed")
    assert all(map(torch.equal, train("killed").parameters(), unbroken.parameters()))

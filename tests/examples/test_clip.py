import numpy as np

from examples import curate_for_clip


def test_the_curated_view_trains_a_model(capfd):
    losses = curate_for_clip.main()
    assert len(losses) == 60 and np.mean(losses[-10:]) < 0.8 * losses[0]
    assert "Added colour, similarity to" in capfd.readouterr().out

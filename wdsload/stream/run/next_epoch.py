"""Which epoch a loop is, when nobody has chosen one: for a Loader and a bare Dataset alike."""

from wdsload.errors import UsageError
from wdsload.stream.recipe import Recipe


def moves_on(
    recipe: Recipe, world_size: int, *, ended: bool, repeats: int, is_loader: bool
) -> bool:
    """Whether a loop is the next epoch. If not, it starts where the last one did.

    `ended` says that the last loop ran to its end, and `repeats` how often it has started again.

    On several ranks, a loop that was left early may have been one rank's look at a batch. Moving on
    would put that rank in another epoch than the others, so the epoch starts again, but only once.
    A bare Dataset is looped over by workers and tools that know nothing of the other ranks, so
    there it never moves on by itself.
    """
    if world_size == 1 or (ended and is_loader):
        return True
    if recipe.is_random and (ended or repeats):
        owner = "loader" if is_loader else "dataset"
        raise UsageError(
            "This loop would repeat the last one, with the same samples and random draws. On "
            f"several ranks, call {owner}.set_epoch(n) on every rank before each loop"
            f"{' that is left early' if is_loader else ', or use wdsload.Loader'}."
        )
    return False

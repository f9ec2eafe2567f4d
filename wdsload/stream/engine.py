"""Runs one process's part of an epoch: in the caller, or on threads that work ahead of it."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack
from itertools import count

from wdsload.plan.hashing import derive
from wdsload.stream.dealing import Assignment, Dealer
from wdsload.stream.jobs import Delivery, Job, Workshop
from wdsload.stream.lanes.reading import Carried, Group
from wdsload.stream.recipe import Recipe
from wdsload.stream.run.cores import keep_torch_to_this_thread, stage_pool
from wdsload.stream.seeding import seeded
from wdsload.stream.stages.slots import Allocate, private_memory
from wdsload.threads import Pool

_BATCHES_AHEAD = 2


def run(
    recipe: Recipe,
    part: Assignment,
    carried: Carried,
    allocate: Allocate = private_memory,
    leave_deferred: bool = False,
) -> Generator[Delivery, None, None]:
    with ExitStack() as cleanup:
        dealer = Dealer(recipe, part, carried)
        feeder = Pool(1, "deal", prepare=keep_torch_to_this_thread)
        cleanup.callback(feeder.close)
        cleanup.callback(dealer.close)
        cleanup.callback(feeder.closing.set)
        pool = cleanup.enter_context(stage_pool(part.threads))
        shop = Workshop(recipe, pool, allocate, leave_deferred, dealer.spares)
        groups = dealer.groups()
        if part.threads:
            yield from _ahead(shop, groups, feeder)
        elif part.seeding == "leave" or not recipe.has_user_code:
            for group in groups:
                yield Job(shop, group).result()
        else:
            for group in groups:
                key = derive("globals", recipe.seed, *group.items[:1])
                with seeded(key, restore=part.seeding == "borrow"):
                    delivery = Job(shop, group).result()
                yield delivery


def _ahead(shop: Workshop, groups: Iterator[Group], feeder: Pool) -> Iterator[Delivery]:
    first: list[Job] = []

    def start_next(number: int) -> Job | None:
        if first:  # until the first batch is made, nothing else may take the cores
            first.pop().wait()
        if (group := next(groups, None)) is None:
            return None
        job = Job(shop, group)
        if number == 0 and len(group.records) >= shop.pool.size:
            first.append(job)
        return job

    # Small batches need more of them under way to keep every thread busy.
    size = shop.recipe.batched.size if shop.recipe.batched else 1
    ahead = max(_BATCHES_AHEAD, -(-2 * shop.pool.size // size))
    for job in feeder.map(start_next, count(), ahead):
        if job is None:
            return
        yield job.result()

"""From a loader's timings to its bottleneck, with advice that fits the pipeline in use."""

from collections import Counter
from dataclasses import dataclass, field

from wdsload import kernel
from wdsload.storage import is_local
from wdsload.stream.recipe import Recipe
from wdsload.stream.stages.base import COLLATION, DECODING
from wdsload.stream.stages.decoding import Decode
from wdsload.stream.stages.functions import Calls
from wdsload.stream.stages.transform import Augmenting
from wdsload.stream.work.cores import share_of_cores

READING = "reading"
COPYING = "copying"

_NOTICEABLE = 0.1  # of the time
_EXPLAINS = 0.25  # work that is a smaller share of the waiting is not its cause


@dataclass
class Timings:
    threads: int
    workers: int
    recipe: Recipe | None = None  # None for a loader that is not ours
    functions_on_threads: bool = False
    loops: int = 0
    batches: int = 0
    planned: int = 0  # the batches there will be when this loop ends
    startup: float = 0.0  # waiting for the first batch of each loop
    waiting: float = 0.0  # waiting for the others
    training: float = 0.0  # from handing over to being asked again
    work: dict[str, float] = field(default_factory=dict)  # over threads and workers
    first_reading: float = 0.0  # the part of reading in start-up
    paths: Counter[str] = field(default_factory=Counter)  # how images were decoded and changed


def judge(timings: Timings) -> tuple[str | None, str]:
    recipe = timings.recipe
    if timings.batches < 2 or not timings.startup + timings.waiting + timings.training:
        return None, "Too few batches have been loaded to tell. Run the loop for longer."
    # The first batch also takes as long to make as any other, and that is not start-up.
    steady_work = sum(timings.work.values()) - timings.first_reading
    ordinary = min(timings.startup, timings.loops * steady_work / timings.batches)
    # Start-up is paid once an epoch. If a tenth of the epoch has run, a tenth of it counts.
    progress = timings.batches / max(timings.batches, timings.planned)
    startup, waiting = (timings.startup - ordinary) * progress, timings.waiting + ordinary
    share = (startup + waiting) / (startup + waiting + timings.training)
    if share < _NOTICEABLE:
        return "training", (
            f"The loader is not the bottleneck: the training step takes {1 - share:.0%} of an "
            "epoch's time. No loader setting will make it much faster."
        )
    if recipe is None:
        name, cause = "loader", "and only a wdsload.Loader can tell why."
    elif startup > waiting:
        name, cause = _slow_start(timings, recipe)
    else:
        name, cause = _slow_batches(timings, recipe)
    return name, f"The loop waits for data {share:.0%} of an epoch's time, {cause}"


def _slow_start(timings: Timings, recipe: Recipe) -> tuple[str, str]:
    each = f"mostly in start-up ({timings.startup / max(1, timings.loops):.2g} s a loop)"
    if timings.first_reading / max(1, timings.workers) > timings.startup / 2:
        if not any(source.shuffle and not source.catalog.shuffled for source in recipe.leaves):
            return READING, _reading(recipe)
        return "startup", (
            f"{each}, while the shuffle buffer fills. Data that wds-pack has shuffled does not "
            "wait for that; a smaller .shuffle(buffer=) fills sooner, but mixes less."
        )
    longer = "Make epochs longer with Dataset(..., epoch_size=)"
    if timings.workers:
        return "startup", (
            f"{each}. Threads start sooner than workers: leave num_workers out. {longer}, and "
            "keep one Loader for all of them."
        )
    return "startup", f"{each}. {longer}, and keep one Loader for all of them."


def _slow_batches(timings: Timings, recipe: Recipe) -> tuple[str, str]:
    processes, threads = max(1, timings.workers), max(1, timings.threads)
    work = {name: seconds / processes for name, seconds in timings.work.items()}
    work.pop(COPYING, None)
    # One thread in each process waits for reads, one in all copies, and the rest share the work.
    reading = work.pop(READING, 0.0) - timings.first_reading / processes
    copying = timings.work.get(COPYING, 0.0)
    busy = sum(work.values())
    if reading + copying + busy <= _EXPLAINS * timings.waiting:
        return "overhead", _overhead(timings, recipe)
    if _is_serial(timings):  # a second of it costs as much as one of all the threads together
        work = {n: s if n in (DECODING, COLLATION) else s * threads for n, s in work.items()}
    name = max(work, key=work.__getitem__, default=READING)
    # Beside threads, a stage is the cause only if it was busy for most of the waiting.
    least = timings.waiting / 2 if timings.threads and work else 0.0
    if copying > max(least, reading, busy / threads):
        return COPYING, (
            "because of copying to the device. Send fewer bytes: keep images uint8, let "
            "T.Normalize make the floats there, and leave unused fields out with .to_tuple()."
        )
    if not busy or reading > max(least, work[name] / threads):
        return READING, _reading(recipe)
    if name == DECODING:
        subject, advice = name, _decoding(timings, recipe)
    elif name == COLLATION:
        subject, advice = name, "Keep images uint8, and leave unused fields out with .to_tuple()."
    else:
        subject, advice = f"your function {name}", _function(name, timings, recipe)
    part = f"{timings.work[name] / sum(timings.work.values()):.0%} of the loader's work"
    if name in (DECODING, COLLATION) or not _is_serial(timings):
        advice += f" {_more_cores(timings)}"
    return name, f"because of {subject}, {part}. {advice}"


def _is_serial(timings: Timings) -> bool:
    return bool(timings.threads) and not (timings.workers or timings.functions_on_threads)


def _reading(recipe: Recipe) -> str:
    remote = [s for s in recipe.leaves if not all(is_local(x.url) for x in s.catalog.shards[:1])]
    if not remote:
        first = "Use a faster disk"
    elif all(source.storage._cache_dir for source in remote):
        first = "If this is not the first epoch, raise cache_size="
    else:
        first = "Set cache_dir= to a local disk, for the epochs after the first"
    return (
        f"because of reading: the storage is too slow. {first}; or read less: shrink the samples "
        "when packing, or use each several times with .echo(n)."
    )


def _decoding(timings: Timings, recipe: Recipe) -> str:
    fields = {f.rpartition(".")[2] for s in recipe.leaves for f in s.catalog.fields or ["jpg"]}
    if not fields & {"jpg", "jpeg"}:
        if fields & {"png", "webp", "tif", "tiff"}:
            return "Pack the images smaller (wds-pack --shorter-side) or as --image-format jpg."
        return "Decode only what you use, with .decode(only=), and store arrays as plain .npy."
    decoders = [step for step in recipe.all_steps if isinstance(step, Decode | Augmenting)]
    smaller = "Pack smaller images (wds-pack --shorter-side)."
    if decoders and isinstance(decoders[0], Decode):
        return f"Crop with .transform() before .decode(), to decode only the crop. {smaller}"
    path = next((name for name, _ in timings.paths.most_common() if "foreign" not in name), "")
    if path == "kernel":
        return f"Most JPEGs have no entry points: `wdsload index` adds them. {smaller}"
    if path.startswith("simplejpeg: ") and (reason := kernel.why_unavailable()):
        return f"JPEGs take the slow path ({reason}): see docs/bottlenecks.md. {smaller}"
    if path.startswith(("simplejpeg: ", "Pillow: ")):
        return (
            f"The C kernel does not take most of the images ({path.partition(': ')[2]}). "
            "Pack them again as plain JPEGs (wds-pack --quality), and smaller (--shorter-side)."
        )
    return smaller


def _function(name: str, timings: Timings, recipe: Recipe) -> str:
    stages = [step for step in recipe.all_steps if isinstance(step, Calls)]
    on_samples = any(s.function_name == name and s not in recipe.batch_stages for s in stages)
    advice = (
        "Vectorise it and move it after .batched(), or run it once when packing (wds-pack --map)."
        if on_samples
        else "Make it faster, or run it in the training step, on the device."
    )
    if _is_serial(timings):
        advice += (
            f" It runs in your own thread, one call at a time. Set num_workers={share_of_cores()} "
            f"to run it in processes, or threads={share_of_cores()} if it is safe on threads."
        )
    elif timings.threads and not timings.workers:
        advice += " If it is plain Python, which threads cannot share, set num_workers=."
    return advice


def _overhead(timings: Timings, recipe: Recipe) -> str:
    larger = "Use larger batches" if recipe.batched else "Set batch_size="
    threads = ", or threads: leave num_workers out" if timings.workers else ""
    return f"but no stage is slow: the time goes into handing batches over. {larger}{threads}."


def _more_cores(timings: Timings) -> str:
    used, cores = max(1, timings.workers) * max(1, timings.threads), share_of_cores()
    if used >= cores:
        return "The loader has all of this rank's cores already."
    setting = "num_workers" if timings.workers else "threads"
    return f"It uses {used} of {cores} cores: set {setting}={cores}."

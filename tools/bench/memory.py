"""Peak memory with the default shuffle buffer."""

from tools.bench import data
from tools.bench.harness import Row, Setup, at_most
from tools.bench.race import photo_loader
from tools.bench.usage import MB, PeakMemory, resident_bytes

_BUFFER_MB = 256
_CONSTANT_MB = 200  # blocks read ahead, and a few batches of 15 MB, both encoded and decoded


def run(setup: Setup) -> list[Row]:
    source = data.tenfold(setup, data.warmed(data.photo_shards(setup)))
    with photo_loader("ours:build", source=source) as loader:
        loader.await_start()
        before = resident_bytes(loader.pid)
        with PeakMemory(loader.pid) as peak:
            loader(limit=setup.sized(9000, 500))  # about four times what the buffer holds
    name, used = f"Peak memory, buffer of {_BUFFER_MB} MB", (peak.bytes - before) / MB
    target = at_most(1.3 * _BUFFER_MB + _CONSTANT_MB)
    return [Row(name, [used], "MB", target, f"above {before / MB:.0f} MB of imports")]

"""Five slow loaders that people have, each beside its cure in examples/.

`python -m tools.bench.workloads C D` runs some of them alone.
"""

from tools.bench.harness import Row, Setup
from tools.bench.workloads import colourisation, frames, one_tensor, scans, volumes

WORKLOADS = {"A": volumes, "B": one_tensor, "C": colourisation, "D": frames, "E": scans}


def run(setup: Setup) -> list[Row]:
    return [row for workload in WORKLOADS.values() for row in workload.run(setup)]

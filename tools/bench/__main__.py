"""Runs the benchmarks, and prints and saves each one's results as it ends."""

import argparse
import sys
import traceback
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter

from tools.bench import report
from tools.bench.harness import BENCHMARKS, SCRATCH, Setup


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.bench", description=__doc__)
    parser.add_argument("--images", type=Path, metavar="DIR", help="use these real JPEG files")
    parser.add_argument("--only", metavar="NAME,...", help=f"of {', '.join(BENCHMARKS)}")
    parser.add_argument("--rounds", type=int, metavar="N", help="default: 3, or 1 with --small")
    parser.add_argument("--small", action="store_true", help="only prove that they run")
    parser.add_argument("--json", type=Path, metavar="FILE", help="merge the results into this")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the photos: SVG or PNG")
    parser.add_argument("--saved", action="store_true", help="run nothing: show what is saved")
    parser.add_argument("--scratch", type=Path, default=SCRATCH, metavar="DIR", help="for data")
    arguments = parser.parse_args()
    arguments.only = arguments.only.split(",") if arguments.only else BENCHMARKS
    if unknown := {name for name in arguments.only if not find_spec(f"tools.bench.{name}")}:
        parser.error(f"no benchmark {', '.join(sorted(unknown))}; choose {', '.join(BENCHMARKS)}")
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.images and not arguments.images.is_dir():
        parser.error(f"--images: {arguments.images} is not a folder")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    setup = Setup(
        arguments.scratch.resolve(),
        arguments.images and arguments.images.resolve(),
        arguments.rounds or (1 if arguments.small else 3),
        arguments.small,
    )
    saved = arguments.json or setup.scratch / setup.sized("results.json", "results-small.json")
    failed = []
    print(report.document(saved) if arguments.saved else report.conditions(setup), flush=True)
    for name in () if arguments.saved else arguments.only:
        began = perf_counter()
        try:
            rows = import_module(f"tools.bench.{name}").run(setup)
        except Exception:  # one broken benchmark should not cost the others their run
            traceback.print_exc()
            failed.append(name)
            continue
        print(f"\n## {name} ({perf_counter() - began:.0f} s)\n\n{report.table(rows)}", flush=True)
        report.save(saved, name, rows, setup)
    if arguments.chart:
        if not (photos := report.load(saved).get("photos")):
            sys.exit(f"{saved} holds no photo results to draw. Run with --only photos.")
        import_module("tools.bench.chart").draw(photos, arguments.chart)
    if failed:
        sys.exit(f"These benchmarks failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()

"""Runs some of the workloads, and saves nothing."""

import argparse

from tools.bench import report
from tools.bench.harness import Setup
from tools.bench.workloads import WORKLOADS

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tools.bench.workloads", description=__doc__)
    parser.add_argument("letters", nargs="+", choices=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3, metavar="N")
    parser.add_argument("--small", action="store_true", help="only prove that they run")
    arguments = parser.parse_args()
    setup = Setup(rounds=max(1, arguments.rounds), small=arguments.small)
    for letter in arguments.letters:
        print(report.table(WORKLOADS[letter].run(setup)), flush=True)

"""Usage: python -m tools.fuzz {tar,sidecar,index,jpeg} [libFuzzer flags]

Needs `pip install atheris`. Runs for a minute, and writes an input that fails to the current
folder as crash-*. Pass that file in place of the flags to run it again.
"""

import importlib
import logging
import sys
import tempfile
from pathlib import Path

HARNESSES = ("tar", "sidecar", "index", "jpeg")


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in HARNESSES:
        sys.exit(__doc__)
    import atheris

    name, flags = sys.argv[1], sys.argv[2:]
    logging.disable()
    with atheris.instrument_imports(include=["wdsload"]):
        harness = importlib.import_module(f"tools.fuzz.{name}")
    if all(flag.startswith("-") for flag in flags):
        corpus = Path(tempfile.mkdtemp(prefix=f"fuzz-{name}-"))
        for number, seed in enumerate(harness.seeds()):
            (corpus / f"seed-{number}").write_bytes(seed)
        flags = ["-max_total_time=60", "-timeout=10", "-max_len=16384", *flags, str(corpus)]
    atheris.Setup([sys.argv[0], *flags], harness.check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()

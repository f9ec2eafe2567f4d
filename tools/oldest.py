"""Prints each core dependency at the lowest version that pyproject.toml allows."""

import sys
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
    oldest = project["project"]["requires-python"].removeprefix(">=")
    if "{}.{}".format(*sys.version_info) != oldest:
        sys.exit(f"This needs Python {oldest}. Name it with OLDEST_PYTHON=.")
    for requirement in project["project"]["dependencies"]:
        print(requirement.replace(">=", "=="))

"""Prints pip constraints that pin the package's dependencies, and those of its users' extras, to their lower bounds."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = [each for name, each in project["optional-dependencies"].items() if name not in ("test", "bench", "lint")]
for requirement in (each for group in (project["dependencies"], *extras) for each in group):
    if not (bound := re.match(r"([\w-]+)(?:\[.*\])?>=([\w.]+)", requirement)):
        raise SystemExit(f"{requirement} has no lower bound")
    print(f"{bound[1]}=={bound[2]}")

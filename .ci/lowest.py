"""Print pip constraints that hold every requirement in pyproject.toml at its lower bound."""

import tomllib
from pathlib import Path

# PyPI's old builds of PyTorch for Linux bring gigabytes of CUDA. The test group names its version.
EXEMPT = {"torch"}

pyproject = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
project = pyproject["project"]
extras = project["optional-dependencies"].values()
for group in (pyproject["build-system"]["requires"], project["dependencies"], *extras):
    for requirement in group:
        name, bound = requirement.split(">=")
        if name not in EXEMPT:
            print(f"{name.partition('[')[0]}=={bound}")

import os
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import settings

from fisherkit import _kernels

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_folder():
    if "FISHERKIT_DATA" not in os.environ:
        pytest.skip("FISHERKIT_DATA does not name the folder of real images")
    return Path(os.environ["FISHERKIT_DATA"])


@pytest.fixture(params=_kernels.LEVELS)
def kernels(request):
    """The compiled module of each instruction set that this CPU has."""
    return import_module(f"fisherkit._kernels._{request.param}")

import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_folder():
    if "FISHERKIT_DATA" not in os.environ:
        pytest.skip("FISHERKIT_DATA does not name the folder of real images")
    return Path(os.environ["FISHERKIT_DATA"])

import pytest

import fisherkit as fk
from tests.anomaly.parts import short_training, weaves


@pytest.fixture(autouse=True, scope="module")
def _short_training():
    with short_training():
        yield


@pytest.fixture(scope="session")
def detector():
    """Of 30 weaves. No test may change it."""
    with short_training():
        return fk.AnomalyDetector(n_jobs=1).fit(weaves(30))

import pytest
import torch

from fisherkit.runtime.context import using
from tests.nn.devices import cuda  # noqa: F401


@pytest.fixture(autouse=True)
def one_thread():
    """PyTorch's threads spin while they wait, which is very slow beside other tests."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with using(jobs=1):
        yield
    torch.set_num_threads(threads)

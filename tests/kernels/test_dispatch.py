import os
import subprocess
import sys

from fisherkit import _kernels
from fisherkit.encoding import mixture


def load_with(level):
    code = "from fisherkit._kernels import native; print(native.__name__)"
    environment = os.environ | {"FISHERKIT_SIMD": level}
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )


def test_the_best_instruction_set_is_used_unless_one_is_forced():
    assert load_with("").stdout.strip().endswith(f"._{_kernels.LEVELS[-1]}")
    assert load_with("Baseline").stdout.strip().endswith("._baseline")


def test_an_unknown_instruction_set_is_refused_with_the_choices():
    assert "FISHERKIT_SIMD is 'mmx', but this CPU runs only baseline" in load_with("mmx").stderr


def test_the_fixture_reaches_the_library(kernels):
    assert mixture.native is kernels

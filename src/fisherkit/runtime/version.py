"""Which code is running. A version number would not do: it stays while the code changes."""

from functools import cache
from pathlib import Path

import xxhash

from fisherkit._kernels import native


@cache
def source_digest() -> str:
    """A digest of fisherkit's source, which is the same wherever that is installed."""
    root = Path(__file__).parents[1]
    texts = sorted(path.read_text("utf-8") for path in root.rglob("*.py"))
    return xxhash.xxh3_128_hexdigest("".join([native.source_digest, *texts]).encode())

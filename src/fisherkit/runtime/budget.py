"""Early refusal of what cannot fit in the memory budget or on the disk."""

import math
import os
import shutil
from pathlib import Path

from fisherkit.errors import InputError
from fisherkit.runtime.context import current
from fisherkit.runtime.machine import resident_memory


def require_memory(n_bytes: int, purpose: str) -> None:
    """Refuse `purpose` (such as "whitening") unless `n_bytes` more fit in the budget."""
    budget, held = current().memory, resident_memory()
    if held + n_bytes > budget:
        raise InputError(
            f"Not enough memory for {purpose}: it needs {format_bytes(n_bytes)} beside the "
            f"{format_bytes(held)} in use, and the budget is {format_bytes(budget)}. Give "
            f"--memory {format_bytes(held + n_bytes).replace(' ', '').removesuffix('B')} or more, "
            "or choose smaller settings."
        )


def require_disk(folder: str | os.PathLike[str], n_bytes: int, purpose: str) -> None:
    """Refuse `purpose` unless `n_bytes` are free where `folder` is, or will be."""
    path = Path(folder).absolute()
    free = shutil.disk_usage(next(each for each in (path, *path.parents) if each.exists())).free
    if n_bytes > free:
        raise InputError(
            f"Not enough disk space for {purpose}: it needs {format_bytes(n_bytes)} in {folder}, "
            f"which has {format_bytes(free)} free. Free some space, or use another disk "
            "(--cache DIR moves features and temporary files)."
        )


def format_bytes(n_bytes: float) -> str:
    """An amount such as "1.5 GB", in powers of 1,024 and rounded up, so that it is enough."""
    power = sum(n_bytes >= 1024**each for each in range(1, 5))
    amount = math.ceil(10 * n_bytes / 1024**power) / 10
    return f"{amount:g} {('B', 'KB', 'MB', 'GB', 'TB')[power]}"

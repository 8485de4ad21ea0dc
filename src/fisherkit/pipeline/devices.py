"""Where a run computes: on the compiled kernels, or with PyTorch on a GPU."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from fisherkit.arrays import FloatArray
from fisherkit.descriptors.scenes import Scene
from fisherkit.encoding.channel import Channel
from fisherkit.errors import InputError, import_extra
from fisherkit.runtime.accelerator import Accelerator
from fisherkit.runtime.context import Runtime, current, using
from fisherkit.runtime.progress import notice_once


def running(device: str | None = None, **options: Any) -> AbstractContextManager[Runtime]:
    """`using`, on a device that is known to be there. None inherits it."""
    if device is None:
        return using(**options)
    accelerator = open_device(device)
    name = "cpu" if accelerator is None else str(accelerator.device)
    return using(device=name, accelerator=accelerator, **options)


def open_device(device: str) -> Accelerator | None:
    """The accelerator of a GPU, None for the CPU, or an error that says what is missing."""
    name = str(device).strip().lower()
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", name):
        raise InputError(
            f"There is no device {device!r}. Give cpu, cuda, or one GPU by number, such as cuda:1."
        )
    if name == "cpu":
        return None
    import_extra("torch", "torch", f"The device {name}")
    from fisherkit.nn.gpu.accelerator import open_accelerator

    return open_accelerator(name)


def encode_channels(channels: Sequence[Channel], scenes: Sequence[Scene]) -> list[FloatArray]:
    """Each channel's vectors of the scenes, from the run's device where it has a twin there."""
    accelerator, found = current().accelerator, {}
    if accelerator is not None:
        twinned = [channel for channel in channels if accelerator.has_twin(channel)]
        found = dict(zip(map(id, twinned), accelerator.encode(twinned, scenes), strict=True))
    return [found[id(each)] if id(each) in found else each.encode(scenes) for each in channels]


def notice_channels_on_cpu(channels: Sequence[Channel]) -> None:
    """Say so if a Fisher network stays on the CPU although a GPU was asked for."""
    if current().accelerator is not None:
        from fisherkit.fishnet.channel import FisherNetworkChannel

        if any(isinstance(channel, FisherNetworkChannel) for channel in channels):
            notice_once("The Fisher network has no GPU version, so it is computed on the CPU.")

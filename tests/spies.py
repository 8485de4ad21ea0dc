"""Watching what a training run does, and keeping it short."""

from fisherkit.pipeline import extractor
from fisherkit.settings import PRESETS
from fisherkit.training import augmentation
from tests.synthetic import TINY


def narrow_pursuit(monkeypatch):
    """Give pursuit a tiny encoder and three candidates."""
    monkeypatch.setitem(PRESETS, "fast", TINY | {"features": "sift"})
    monkeypatch.setattr(augmentation, "TRANSFORMATIONS", ("flip", "vflip", "crop80"))


def spy(monkeypatch, owner, name):
    """The (arguments, options) of every later call of `owner.name`, in a list that grows."""
    calls, original = [], getattr(owner, name)

    def watched(*arguments, **options):
        calls.append((arguments, options))
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, watched)
    return calls


class Encodings:
    """The samples that are encoded from now on."""

    def __init__(self, monkeypatch):
        self._calls = spy(monkeypatch, extractor.Extractor, "encode")

    def take(self):
        """Their sorted names since the last call."""
        names = [
            samples[row].name
            for (_, samples, tasks, *_), _ in self._calls
            for rows, _ in tasks
            for row in rows
        ]
        self._calls.clear()
        return sorted(names)

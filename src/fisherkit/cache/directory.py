"""Which shards on disk hold a digest, so that a question need not open them all."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from fisherkit.storage.atomic import make_folder, write_error


class ShardDirectory:
    """Lines of a digest and a shard's name, in one file for each first byte of the digests.

    They are only hints, since shards hold their own digests. So runs append without a lock, and a
    line that is lost or torn costs no more than encoding its sample again.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        make_folder(folder)

    def add(self, digests: Iterable[bytes], name: str) -> None:
        """Record that the shard of this name holds the digests."""
        for path, keys in self._by_file(digests).items():
            try:
                with path.open("a", encoding="ascii", newline="") as file:
                    file.write("".join(f"\n{key} {name}" for key in keys))
            except OSError as error:
                raise write_error(path, error) from error

    def shards_of(self, digests: Iterable[bytes]) -> set[str]:
        """The names of the shards that were recorded for any of the digests."""
        names = set()
        for path, keys in self._by_file(digests).items():
            text = path.read_text("ascii", "replace") if path.exists() else ""
            pairs = (line.partition(" ") for line in text.split("\n"))
            names |= {name for key, _, name in pairs if key in keys and name.isalnum()}
        return names

    def _by_file(self, digests: Iterable[bytes]) -> dict[Path, set[str]]:
        keys = defaultdict(set)
        for digest in digests:
            keys[digest[:1].hex()].add(digest.hex())
        return {self._folder / first: each for first, each in keys.items()}

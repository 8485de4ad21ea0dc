"""Trees of empty files: listing and labelling never open an image."""


def touch(root, *relatives):
    for relative in relatives:
        (root / relative).parent.mkdir(parents=True, exist_ok=True)
        (root / relative).touch()
    return root


def listed(dataset, root):
    """Each sample's path below `root`, with its label."""
    paths = (sample.source.relative_to(root).as_posix() for sample in dataset.samples)
    return list(zip(paths, dataset.labels, strict=True))

"""Local descriptors on a dense grid of patches."""

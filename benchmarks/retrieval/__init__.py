"""The quality and speed of image search."""

"""What else could classify a folder of images."""

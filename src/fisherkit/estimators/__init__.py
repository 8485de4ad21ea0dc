"""The public estimators of images."""

"""The heavy steps on a GPU."""

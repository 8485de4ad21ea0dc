"""Fisher vectors in PyTorch."""

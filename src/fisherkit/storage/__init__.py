"""The file format: a tree of objects and their tensors, written atomically and verified."""

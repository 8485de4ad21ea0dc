"""The classes that a file may hold, by names that outlive class and module names.

A kind's name is part of the format: a class may move, but its kind is never renamed. Only these
classes are ever built on loading, and each is imported when first needed.
"""

KINDS: dict[str, str] = {}

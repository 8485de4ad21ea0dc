"""Class maps of whole scenes and slides, from labelled regions."""

COMMANDS = ("train", "predict", "evaluate")

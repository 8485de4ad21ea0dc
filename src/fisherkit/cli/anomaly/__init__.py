"""Find and locate defects, having seen only good parts."""

COMMANDS = ("train", "predict", "evaluate")

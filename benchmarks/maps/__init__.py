"""Class maps: accuracy and speed against two peers, and large scenes."""

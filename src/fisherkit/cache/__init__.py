"""What is kept between runs: the feature store, checkpoints, and their keys."""

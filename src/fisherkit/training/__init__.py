"""From labelled samples to fitted stages: the training set, and the choice of options."""

"""The supervised last steps: linear classifiers, the MLP, random features and calibration."""

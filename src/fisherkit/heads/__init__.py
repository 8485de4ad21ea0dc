"""The supervised last steps: linear classifiers, the network, kernel maps and calibration."""

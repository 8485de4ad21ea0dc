"""Defect detection: accuracy and speed beside a ResNet-50, harder conditions, and large images."""

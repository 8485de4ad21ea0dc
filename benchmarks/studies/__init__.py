"""The hybrid paper's studies."""

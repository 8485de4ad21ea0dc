"""Measures of classification and retrieval, by the published protocols."""

"""Pretrained networks, run frozen."""

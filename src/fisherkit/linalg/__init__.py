"""Matrices that need not fit in memory: row views, products and Gram matrices."""

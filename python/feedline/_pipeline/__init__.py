"""Datasets, their transforms, and the user's Python code inside them."""

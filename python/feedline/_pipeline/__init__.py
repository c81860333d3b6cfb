"""Datasets, their steps, and the user's Python code inside them."""

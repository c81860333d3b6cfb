"""Runs stock datasets and transforms on the C engine. In any doubt, it leaves them to Python."""

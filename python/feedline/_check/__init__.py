"""Is the data right? Contracts, and checks of a whole loader."""

from feedline._check.contract import Contract, Field

__all__ = ["Contract", "Field"]

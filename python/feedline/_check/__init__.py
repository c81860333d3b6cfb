"""Is the data right? Contracts, and checks of a whole loader."""

from feedline._check.contract import Contract, Field
from feedline._check.ladder import check
from feedline._check.report import CheckReport

__all__ = ["CheckReport", "Contract", "Field", "check"]

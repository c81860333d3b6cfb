"""Is the data right? Checks of a whole loader."""

from feedline._check.ladder import check
from feedline._check.report import CheckReport

__all__ = ["CheckReport", "check"]

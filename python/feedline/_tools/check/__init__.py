"""Is the data right? Checks of a whole loader."""

from feedline._tools.check.ladder import check
from feedline._tools.check.report import CheckReport

__all__ = ["CheckReport", "check"]

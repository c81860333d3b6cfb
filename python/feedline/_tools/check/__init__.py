"""Is the data right? Checks of a whole loader."""

from feedline._tools.check.report import CheckReport
from feedline._tools.check.runner import check

__all__ = ["CheckReport", "check"]

"""Is the GPU waiting? `examine` measures, `verdict` judges, and `report` tells."""

from feedline._tools.doctor.examine import doctor
from feedline._tools.doctor.report import DoctorReport

__all__ = ["DoctorReport", "doctor"]

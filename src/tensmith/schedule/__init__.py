"""Schedules: how tensors are computed. No primitive here can change a result."""

from tensmith.schedule.axes import Axis
from tensmith.schedule.lower import lower
from tensmith.schedule.stage import Schedule, Stage

__all__ = ["Axis", "Schedule", "Stage", "lower"]

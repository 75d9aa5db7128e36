"""Schedules: how tensors are computed. No primitive here can change a result."""

from tensmith.schedule.axes import Axis
from tensmith.schedule.lower import lower
from tensmith.schedule.schedule import Schedule
from tensmith.schedule.stage import Stage

__all__ = ["Axis", "Schedule", "Stage", "lower"]

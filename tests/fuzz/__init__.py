"""Random programs under random schedules."""

"""Searches for faster schedules by timing them."""

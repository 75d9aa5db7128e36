"""Random programs, schedules, graphs and files."""


def picker(random):
    """Picks one of some options with NumPy's generator, or None of none."""
    return lambda options: options[random.integers(len(options))] if len(options) else None

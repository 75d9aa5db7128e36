"""What passes may assume of an operation without knowing which it is."""


class Pure:
    """Its results depend only on its operands and attributes, and it has no other effect."""

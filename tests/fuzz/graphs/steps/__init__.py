"""Each step takes the grower and a value, adds a few nodes, and returns one value or a list."""

"""The limits that users can meet. docs/limits.md states each, and a test holds it to this file."""

DEEPEST_NESTING = 64
MOST_UNROLLED_STEPS = 512
MOST_FOLDED_ELEMENTS = 32
DEEPEST_ATTRIBUTE = 100
MOST_ELEMENTS = 2**56

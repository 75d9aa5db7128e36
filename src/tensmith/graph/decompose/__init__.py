"""Operators that every front end has, in terms of the primitives. Each file is one family."""

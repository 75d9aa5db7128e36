"""The loop IR: expressions, statements, their analyses and their passes."""

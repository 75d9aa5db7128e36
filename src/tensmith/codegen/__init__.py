"""Back ends: from `loops` to code that a machine can run."""

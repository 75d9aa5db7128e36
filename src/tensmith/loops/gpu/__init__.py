"""From the loops that a schedule makes to kernels whose threads run side by side.

A schedule's loops mean the same on every target: a loop over threads starts them all, and ends when
they have all ended. `launches` cuts a function into kernels, and `kernel` has the passes, in order,
that turn one into what a single thread does.
"""

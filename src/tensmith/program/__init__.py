"""From a graph to one `loops` function: a host that calls a kernel for each fused group."""

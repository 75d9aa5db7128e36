"""What the LLVM emitter does differently in a GPU's kernel."""

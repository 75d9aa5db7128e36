"""The LLVM back end. It writes IR as text, which is many times quicker than building objects."""

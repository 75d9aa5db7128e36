"""The compiler's stages, put in order."""

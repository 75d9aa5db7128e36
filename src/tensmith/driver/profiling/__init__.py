"""Shows what a compiled module does, and where its time goes."""

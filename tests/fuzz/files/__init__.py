"""Changed models, IR text and saved modules: each gives a right result or a `ts.Error`."""

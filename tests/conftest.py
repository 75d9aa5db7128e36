import os

# Each test compiles for itself and leaves the user's cache alone, as do its subprocesses.
os.environ["TENSMITH_CACHE_MB"] = "0"

"""The tests run with the cache off. This switches on an empty one."""


def use_empty_cache(monkeypatch, folder):
    monkeypatch.setenv("TENSMITH_CACHE_DIR", str(folder))
    monkeypatch.delenv("TENSMITH_CACHE_MB")
    return folder

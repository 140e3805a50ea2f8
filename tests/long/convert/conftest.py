from convert.conftest import compare, own_cache  # noqa: F401

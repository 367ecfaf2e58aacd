import gc


def tune_garbage_collector() -> None:
    """Collect less often, and exclude existing objects. Scanning modules takes a third of the startup."""
    gc.set_threshold(50_000)
    gc.freeze()

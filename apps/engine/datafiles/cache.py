"""A thread-safe cache for results that are large and slow to compute."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future

MAX_CACHE_ENTRIES = 256


class SharedCache[T]:
    """An LRU cache bounded in bytes. Concurrent requests for one key share one computation."""

    def __init__(self, max_bytes: int, count_bytes: Callable[[T], int]) -> None:
        self._max_bytes = max_bytes
        self._count_bytes = count_bytes
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        self._pending: dict[Hashable, Future[T]] = {}

    def get_or_compute(self, key: Hashable, compute: Callable[[], T]) -> T:
        """An exception from `compute` propagates to every waiting thread, and is not cached."""
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key][0]
            is_pending = key in self._pending
            future = self._pending.setdefault(key, Future())
        if is_pending:
            return future.result()
        try:
            value = compute()
            self._store_entry(key, value)
            future.set_result(value)
        except BaseException as error:
            future.set_exception(error)
            raise
        finally:
            with self._lock:
                del self._pending[key]
        return value

    def _store_entry(self, key: Hashable, value: T) -> None:
        """The newest entry stays even if it alone exceeds `max_bytes`."""
        byte_count = self._count_bytes(value)
        with self._lock:
            self._entries[key] = value, byte_count
            total_bytes = sum(size for _, size in self._entries.values())
            while len(self._entries) > 1 and (
                total_bytes > self._max_bytes or len(self._entries) > MAX_CACHE_ENTRIES
            ):
                _, (_, evicted_bytes) = self._entries.popitem(last=False)
                total_bytes -= evicted_bytes

"""A dataset together with the cached results of its analysis."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import field
from functools import wraps
from threading import Lock
from typing import Any, Concatenate
from weakref import WeakKeyDictionary

from perfdive.immutable import identity_class
from perfdive.model import Dataset

_MAX_RESULTS_PER_FUNCTION = 4


class _CacheEntry[T]:
    def __init__(self) -> None:
        self.lock = Lock()
        self.result: tuple[T] | None = None


type _Entries = dict[tuple[object, Hashable], _CacheEntry[Any]]  # by function and key

# The session that speculates in this thread, and the entries that it has requested.
_speculation: ContextVar[tuple[Session, _Entries] | None] = ContextVar("speculation", default=None)


@identity_class
class Session:
    """A cached result must not refer to its session, so that a reload frees both without a collection."""

    dataset: Dataset = field(repr=False)  # may contain the bytes of binaries
    _caches: dict[object, dict[Hashable, Any]] = field(default_factory=dict, init=False, repr=False)
    _speculative_entries: _Entries = field(default_factory=dict, init=False, repr=False)
    _lock: Lock = field(default_factory=Lock, init=False, repr=False)

    def get_or_compute[T](self, function: object, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the result of `function` for `key`, and evict its least recently used one if needed.

        If another thread is computing that result, wait for it.
        """
        with self._lock:
            cache: dict[Hashable, _CacheEntry[T]] = self._caches.setdefault(function, {})
            entry = cache.get(key) or self._speculative_entries.get((function, key)) or _CacheEntry()
            if (speculation := _speculation.get()) and speculation[0] is self:
                speculation[1][function, key] = self._speculative_entries[function, key] = entry
            else:
                cache.pop(key, None)
                cache[key] = entry
            if len(cache) > _MAX_RESULTS_PER_FUNCTION:
                del cache[next(iter(cache))]
        with entry.lock:
            entry.result = entry.result or (compute(),)
            return entry.result[0]

    @contextmanager
    def speculate(self) -> Iterator[None]:
        """Cache the results of a block without evicting any, and drop those of the previous such block.

        A result that is requested outside a block becomes an ordinary entry.
        """
        requests: _Entries = {}
        with _speculation.set((self, requests)):
            yield
        with self._lock:
            self._speculative_entries.clear()
            self._speculative_entries.update(requests)


def cache_in_session[**P, T](
    function: Callable[Concatenate[Session, P], T],
) -> Callable[Concatenate[Session, P], T]:
    """Cache a pure `function` in the session that is its first argument. The others must be hashable."""

    @wraps(function)
    def get_result(session: Session, /, *args: P.args, **kwargs: P.kwargs) -> T:
        key = (args, tuple(kwargs.items()))
        return session.get_or_compute(function, key, lambda: function(session, *args, **kwargs))

    return get_result


def cache_per_owner[Owner, *Args, T](function: Callable[[Owner, *Args], T]) -> Callable[[Owner, *Args], T]:
    """Cache a pure `function` while its first argument exists. The result must not refer to that argument."""
    caches: WeakKeyDictionary[Owner, dict[Hashable, T]] = WeakKeyDictionary()

    @wraps(function)
    def get_result(owner: Owner, /, *args: *Args) -> T:
        cache = caches.setdefault(owner, {})
        if args not in cache:
            cache[args] = function(owner, *args)
        return cache[args]

    return get_result

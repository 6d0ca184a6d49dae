"""Numba's cache of compiled kernels, in which a damaged file counts as a missing one."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba.core import caching, serialize


class _CheckedFiles(caching.IndexDataCacheFile):
    """Machine code is stored with a checksum: damaged, it may still load, and then crash."""

    def _load_index(self) -> Any:
        try:
            return super()._load_index()
        except Exception:  # a damaged pickle can raise anything
            return {}

    def load(self, key: Any) -> Any:
        with suppress(Exception):
            checksum, entry = super().load(key)
            if checksum == hashlib.sha256(entry).digest():
                stored_key, code = pickle.loads(entry)
                return code if stored_key == key else None
        return None

    def save(self, key: Any, data: Any) -> None:
        entry = serialize.dumps((key, data))
        with suppress(OSError):  # on a full disk, the next process compiles again
            super().save(key, (hashlib.sha256(entry).digest(), entry))


class CheckedCache(caching.FunctionCache):
    """Raises RuntimeError if no folder is writable."""

    def __init__(self, function: Callable[..., None]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

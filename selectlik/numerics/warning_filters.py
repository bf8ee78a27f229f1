"""The process's warning filters, kept as they were when calls overlap in threads.

pandas sets a filter and puts the old list back in the course of most operations on a frame. If two
threads do that in turn, the second puts back the first one's temporary list, and it stays.
"""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any


@dataclass
class _Calls:
    """The thread of each call in progress, and the filters from before the first of them."""

    threads: list[int] = field(default_factory=list)
    filters: Any = None
    overlapped: bool = False


_CALLS, _LOCK = _Calls(), threading.Lock()


@contextlib.contextmanager
def keeping_filters() -> Iterator[None]:
    """The last of overlapping calls puts back the list itself, so what users add to it stays."""
    thread = threading.get_ident()
    with _LOCK:
        if not _CALLS.threads:
            _CALLS.filters, _CALLS.overlapped = warnings.filters, False
        _CALLS.threads.append(thread)
        _CALLS.overlapped |= thread != _CALLS.threads[0]
    try:
        yield
    finally:
        with _LOCK:
            _CALLS.threads.remove(thread)
            if _CALLS.overlapped and not _CALLS.threads:
                warnings.filters = _CALLS.filters

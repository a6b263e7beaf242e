"""The thread that completes futures. DDP waits for those alone, and never calls us."""

import threading
from collections.abc import Callable

from .. import _native


class Completer:
    """Calls functions when their requests have ended. Its thread starts with the first."""

    def __init__(self, domain: _native.Domain) -> None:
        self._lock = threading.Lock()
        self._watcher: _native.Watcher | None = _native.Watcher(domain)
        self._thread: threading.Thread | None = None

    def add(self, request: _native.Request, then: Callable[[], None]) -> None:
        with self._lock:
            if self._watcher is not None:
                if self._thread is None:
                    self._thread = threading.Thread(
                        target=_serve, args=(self._watcher,), name="fishplate-futures", daemon=True
                    )
                    self._thread.start()
                return self._watcher.add(request, then)
        request.wait()
        return then()

    def is_this_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def close(self, seconds: float) -> None:
        """The requests must have ended. A callback may block, so it waits only for `seconds`."""
        with self._lock:
            watcher, self._watcher = self._watcher, None
        if watcher is not None:
            watcher.close()
        if self._thread is not None and not self.is_this_thread():
            self._thread.join(seconds)


def _serve(watcher: _native.Watcher) -> None:
    while (then := watcher.next()) is not None:
        then()
        # It holds tensors.
        del then

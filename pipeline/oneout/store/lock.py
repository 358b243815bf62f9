"""One writer to a folder. The kernel frees the locks when their holder dies.

There are two. `flock` tells the writers within one process apart, but GPFS keeps it within a node; `lockf`
reaches across nodes. NFS makes one out of the other, so each has a file of its own.
"""

import errno
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from oneout.errors import Refused

try:
    import fcntl
except ImportError:  # Windows, where folders can only be read
    fcntl = None  # type: ignore[assignment]

_TRIES, _PAUSE = 20, 0.05  # seconds; `is_held` has a lock for an instant, and must not turn a writer away
_TAKEN = (errno.EAGAIN, errno.EACCES)
# A process loses its `lockf` by closing any descriptor of the file. So that file is opened only after the
# `flock` proved free, and no thread may take the locks in between.
_TURN = threading.Lock()


def _locks() -> dict[str, Callable[[int, int], object]]:
    return {".lock": fcntl.flock, ".lockf": fcntl.lockf}


def is_held(folder: Path) -> bool:
    if fcntl is None:
        return False
    with _TURN:
        for name, lock in _locks().items():
            with suppress(OSError), open(folder / name, "rb") as file:
                try:
                    lock(file.fileno(), fcntl.LOCK_SH | fcntl.LOCK_NB)
                except OSError as error:
                    if error.errno in _TAKEN:
                        return True
    return False


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Create the folder and lock it. After a refusal, what was created for the locks is removed again."""
    if fcntl is None:
        raise Refused("This system can read run folders but not write them. On Windows, use WSL.")
    paths = (*(folder / name for name in _locks()), folder, *folder.parents)
    created = [path for path in paths if not os.path.exists(path)]
    with ExitStack() as descriptors:
        with _TURN:
            for name, lock in _locks().items():
                descriptors.callback(os.close, _acquire(folder / name, lock, created))
        try:
            yield
        except Refused:
            _remove(created)
            raise


def _acquire(path: Path, lock: Callable[[int, int], object], created: list[Path]) -> int:
    folder = path.parent
    for _ in range(_TRIES):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            _remove([each for each in created if each.parent != folder])
            raise Refused(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from None
        try:
            lock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(descriptor), os.stat(path)):  # or its last holder removed it
                return descriptor
        except OSError as error:
            if error.errno not in (*_TAKEN, errno.ENOENT):
                os.close(descriptor)
                _remove(created)
                lustre = error.errno == errno.ENOSYS
                raise Refused(
                    f"{folder}: this file system has no locks ({error.strerror}). "
                    + ("On Lustre, mount it with `flock`." if lustre else "Choose another --out.")
                ) from None
            time.sleep(_PAUSE)
        os.close(descriptor)
    raise Refused(f"{folder} is in use by another run. Wait for it to end, or choose another --out.")


def _remove(paths: list[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.rmdir() if path.is_dir() else path.unlink()

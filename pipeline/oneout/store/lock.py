"""One writer to a folder. The kernel frees the lock when its holder dies."""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from oneout.errors import Refused

NAME = ".lock"


def is_held(folder: Path) -> bool:
    try:
        with open(folder / NAME, "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Create the folder and lock it. After a refusal, what was created for the lock is removed again."""
    created = [path for path in (folder / NAME, folder, *folder.parents) if not os.path.exists(path)]
    lock = _acquire(folder, created)
    try:
        yield
    except Refused:
        _remove(created)
        raise
    finally:
        os.close(lock)


def _acquire(folder: Path, created: list[Path]) -> int:
    for _ in range(20):  # `is_held` has the lock for an instant
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = os.open(folder / NAME, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            _remove(created[1:])
            raise Refused(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from None
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(lock), os.stat(folder / NAME)):  # or its last holder removed it
                return lock
        except (BlockingIOError, FileNotFoundError):
            time.sleep(0.05)
        except OSError as error:
            os.close(lock)
            _remove(created)
            remedy = (
                "On Lustre, mount it with `flock`."
                if error.errno == errno.ENOSYS
                else "Choose another --out."
            )
            raise Refused(f"{folder}: this file system has no locks ({error.strerror}). {remedy}") from None
        os.close(lock)
    raise Refused(f"{folder} is in use by another run. Wait for it to end, or choose another --out.")


def _remove(paths: list[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.rmdir() if path.is_dir() else path.unlink()

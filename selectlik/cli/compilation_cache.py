"""The folder in which the command keeps compiled programs between runs.

JAX runs whatever machine code it finds there, writes entries in place, never replaces a damaged
one, and by default deletes nothing.
"""

import contextlib
import os
import stat
import sys
from pathlib import Path

MOST_BYTES = 500_000_000
#: An empty file, dated as the newest entry that has been checked.
_CHECKED = "checked"


def prepare(parent: Path) -> Path | None:
    """A private folder of whole entries, or None if the run must do without one."""
    try:
        folder = (parent / "selectlik").resolve()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if shared := _writable_by_others(folder):
            print(
                f"Warning: Other users can write in {shared}, so compiled programs are not kept "
                f"there. Delete {folder}, and set XDG_CACHE_HOME to a folder that only you can "
                "write in.",
                file=sys.stderr,
            )
            return None
        folder.chmod(0o700)
        entries = _entries(folder)
        _remove_damaged(entries, folder / _CHECKED)
        _remove_least_recently_used(entries)
    except OSError, ImportError:
        return None
    return folder


def _writable_by_others(folder: Path) -> Path | None:
    """The folder, or one above it in which anybody could put another in its place."""
    if os.name != "posix":
        return None
    status = folder.stat()
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return folder
    for parent in folder.parents:
        if parent.stat().st_mode & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH:
            return parent
    return None


def _entries(folder: Path) -> dict[Path, os.stat_result]:
    entries = {}
    for path in folder.rglob("*"):
        # Another run may be removing entries too.
        with contextlib.suppress(FileNotFoundError):
            if path.name != _CHECKED and not stat.S_ISDIR((status := path.lstat()).st_mode):
                entries[path] = status
    return entries


def _remove_damaged(entries: dict[Path, os.stat_result], checked: Path) -> None:
    """Also those that another user left while the folder was open to them."""
    # Python can be built without this module.
    from compression import zstd

    since = checked.stat().st_mtime_ns if checked.exists() else 0
    owner = checked.parent.stat().st_uid
    for path, status in entries.items():
        try:
            if status.st_uid != owner:
                path.unlink()
            elif path.name.endswith("-cache") and status.st_mtime_ns >= since:
                zstd.decompress(path.read_bytes())
        except zstd.ZstdError, FileNotFoundError:
            path.unlink(missing_ok=True)
    newest = max((status.st_mtime_ns for status in entries.values()), default=0)
    checked.touch()
    os.utime(checked, ns=(newest, newest))


def _remove_least_recently_used(entries: dict[Path, os.stat_result]) -> None:
    excess = sum(status.st_size for status in entries.values()) - MOST_BYTES
    for path in sorted(entries, key=lambda at: max(entries[at].st_atime, entries[at].st_mtime)):
        if excess <= 0:
            return
        excess -= entries[path].st_size
        path.unlink(missing_ok=True)

"""Two ways to tell that a file has changed. Each gives None for one that cannot be read."""

import hashlib
import stat
from pathlib import Path

Stamp = tuple[int, ...] | None


def digest(path: Path) -> bytes | None:
    """Differs with the content."""
    try:
        return hashlib.sha256(path.read_bytes()).digest()
    except OSError:
        return None


def stamp(path: Path) -> Stamp:
    """Differs with every save, also of the same content. A folder or a pipe has none."""
    try:
        found = path.stat()
    except OSError:
        return None
    return (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns) if stat.S_ISREG(found.st_mode) else None


def differing(before: dict[Path, Stamp], now: dict[Path, Stamp]) -> dict[Path, Stamp]:
    """The present stamps of the files that are new, changed or gone."""
    return {path: now.get(path) for path in before | now if before.get(path) != now.get(path)}

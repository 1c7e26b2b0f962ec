"""The cache of machine code on disk. Whatever is wrong with it costs a compile and nothing more."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from pathlib import Path

MAX_BYTES = 256 << 20
_DIGEST_BYTES = 32
_written: dict[Path, int] = {}  # for each folder, the bytes added since it was last trimmed


def usable_folder() -> Path | None:
    """None if the cache is switched off, or if someone else could have put code in it."""
    chosen = os.environ.get("CONGEAL_CACHE_DIR")
    if chosen == "":
        return None
    try:
        folder = Path(
            chosen or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "congeal")
        )
        folder /= "code"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):
        return None
    return folder if status.st_uid == os.getuid() and not status.st_mode & 0o022 else None


def key_for(identity: str) -> str:
    """The key for an entry, given a text that says all that it depends on."""
    return hashlib.sha256(identity.encode()).hexdigest()[:40]


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    """The code that was written under `key`, if it is still whole."""
    if folder := usable_folder():
        with suppress(OSError):
            data = (folder / key).read_bytes()
            if data[:_DIGEST_BYTES] == _digest(key, data[_DIGEST_BYTES:]):
                os.utime(folder / key)
                return data[_DIGEST_BYTES:]
    return None


def write(key: str, code: bytes) -> None:
    """Store code atomically, and drop what was used longest ago if the folder is too large."""
    if folder := usable_folder():
        with suppress(OSError):
            temporary = folder / f"partial-{os.urandom(8).hex()}"
            descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            try:
                with open(descriptor, "wb") as file:
                    file.write(_digest(key, code) + code)
                os.replace(temporary, folder / key)
            except OSError:  # a full disk, for one
                os.unlink(temporary)
                raise
            # Listing the folder is slow, so it waits for a share of the limit, or for a rare key.
            _written[folder] = _written.get(folder, 0) + len(code)
            if _written[folder] > MAX_BYTES // 16 or key.endswith("00"):
                _written[folder] = 0
                _trim(folder)


def _trim(folder: Path) -> None:
    files = [(entry.stat(), entry.path) for entry in os.scandir(folder)]
    total = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
        total += status.st_size
        if total > MAX_BYTES:
            os.unlink(path)

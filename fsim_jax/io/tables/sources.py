"""A path as bytes that can be read twice: pipes and compressed files are copied once, within a limit."""

import bz2
import gzip
import lzma
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

_ALWAYS_ALLOWED, _MOST_EXPANSION, _MOST_BYTES = 256 * 10**6, 100, 20 * 10**9
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ": lzma.open}
_DECOMPRESSORS |= {b"BZh%d1AY" % level: bz2.open for level in range(1, 10)}
_BLOCK = 2**22


def check_expansion(packed: int, unpacked: float) -> None:
    if unpacked > min(max(_ALWAYS_ALLOWED, _MOST_EXPANSION * packed), _MOST_BYTES):
        raise ValueError(
            f"The file expands past the limit: beyond {_ALWAYS_ALLOWED // 10**6} MB, {_MOST_EXPANSION} times its size, "
            f"and {_MOST_BYTES // 10**9} GB in all. If it is real data, unpack it first."
        )


def size_of(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def checked_archive(file: IO[bytes]) -> zipfile.ZipFile:
    """Python reads no more of a member than it declares, so the declared sizes can be trusted."""
    archive = zipfile.ZipFile(file)
    check_expansion(size_of(file), sum(member.file_size for member in archive.infolist()))
    return archive


def _member(archive: zipfile.ZipFile, wanted: str | None) -> str:
    names = [name for name in archive.namelist() if not name.endswith("/") and not Path(name).name.startswith(".")]
    chosen = [name for name in names if wanted in (name, Path(name).name)]
    chosen = chosen or [name for name in names if not Path(name).name.lower().startswith(("readme", "licen"))]
    if len(chosen) != 1:
        raise ValueError(f"The archive holds {names[:12]}. Name one with --sheet.")
    return chosen[0]


@contextmanager
def opened(path: Path, sheet: str | None) -> Iterator[tuple[IO[bytes], str, str | None]]:
    """The bytes, the suffix that names their format, and the `sheet` unless that named a member of an archive."""
    with ExitStack() as stack:

        def spooled(source: IO[bytes], packed: IO[bytes] | None = None) -> IO[bytes]:
            copy = stack.enter_context(Path(stack.enter_context(tempfile.TemporaryDirectory()), "copy").open("w+b"))
            while packed and (block := source.read(_BLOCK)):
                check_expansion(packed.tell(), copy.tell() + len(block))
                copy.write(block)
            shutil.copyfileobj(source, copy)
            copy.seek(0)
            return copy

        file: IO[bytes] = spooled(sys.stdin.buffer) if str(path) == "-" else stack.enter_context(path.open("rb"))
        file = file if file.seekable() else spooled(file)
        if path.suffix.lower() == ".zip":
            name = _member(archive := checked_archive(file), sheet)
            file, path, sheet = (
                spooled(archive.open(name)),
                Path(name),
                None if sheet in (name, Path(name).name) else sheet,
            )
        start = file.read(7)
        file.seek(0)
        # R compresses its own files, under no further suffix.
        if unpack := next((opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), None):
            file = spooled(stack.enter_context(unpack(file)), file)
        name = path.name.lower().removesuffix(".gz").removesuffix(".bz2").removesuffix(".xz")
        yield file, Path(name).suffix, sheet

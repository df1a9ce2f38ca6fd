"""The shared libraries of the bundles that this process has loaded."""

import contextlib
import operator
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tvm_ffi

from ._manifest import BundleError, Manifest

Folder = str | os.PathLike[str]
Function = Callable[..., Any]

#: Guards loading and registering, which may nest.
LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child must not inherit the lock from a thread that it lacks.
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )

_libraries: dict[Path, "Library"] = {}
_threads = 0


class Library:
    """One bundle's library. It stays loaded until the process ends."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        manifest.check_library()
        self.folder = folder
        self.manifest = manifest
        try:
            self._module = tvm_ffi.load_module(str(manifest.library))
        except RuntimeError as cause:
            raise BundleError(f"cannot load {manifest.library}: {cause}") from None
        self.threads = 0
        self.is_deterministic = False

    def function(self, name: str) -> Function:
        function: Function = self._module.get_function(name)
        return function

    def configure(self, threads: int, is_deterministic: bool) -> None:
        self.function("opsmith__set_num_threads")(threads)
        self.function("opsmith__set_deterministic")(is_deterministic)
        self.threads, self.is_deterministic = threads, is_deterministic


def open_library(path: Folder) -> Library:
    """The library of the bundle at `path`, which is loaded once."""
    folder = Path(path).resolve()
    manifest = Manifest(folder)
    with LOCK:
        library = _libraries.get(folder)
        if library is None:
            library = _libraries[folder] = Library(folder, manifest)
            library.configure(_threads, is_deterministic=False)
        elif library.manifest.sha256 != manifest.sha256:
            raise BundleError(
                f"{folder} was rebuilt after this process loaded it, and a library cannot be "
                "replaced; restart, or build into another folder"
            )
        return library


def set_num_threads(count: int) -> None:
    global _threads
    if operator.index(count) < 0:
        raise ValueError(f"the thread count is {count}, but must not be negative")
    with LOCK:
        for library in _libraries.values():
            library.configure(count, library.is_deterministic)
        _threads = count


@contextlib.contextmanager
def defer_checks() -> Iterator[None]:
    """Lets this thread's calls return without waiting for the checks in their CUDA kernels.

    A bad index is then reported by the next backward of an op, or else at the end of the block,
    with the op's name. What the block computed after the failure is unspecified. It covers the
    bundles that are loaded when it starts. On the CPU a check fails at once, as always.
    """
    with contextlib.ExitStack() as deferrals:
        for library in list(_libraries.values()):
            library.function("opsmith__defer_checks")()
            deferrals.callback(library.function("opsmith__end_deferral"))
        yield

"""Reads a bundle's manifest, and holds its files to it. docs/bundle-format.md has the format."""

import json
import keyword
import platform
import sys
import zlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

FORMAT = 1
FLOATS = ("f16", "bf16", "f32", "f64")
CHUNK_BYTES = 1 << 18

#: A position among an op's type parameters, or the name of an element type.
Type = int | str
#: A literal, or a list that starts with the name of an operation.
Expression = Any


class BundleError(RuntimeError):
    """A folder is not a whole bundle, or not one that this process can load."""


class TypeParam(NamedTuple):
    name: str
    allowed: Sequence[str]


class Axis(NamedTuple):
    kind: str
    rank: int | None
    size: Expression
    bound: Expression


class Param(NamedTuple):
    """One argument of a call. Members that its `kind` lacks have their defaults."""

    name: str
    kind: str
    type: Type = ""
    shape: Sequence[Expression] = ()
    passing: str = ""
    length: int | None = None
    differentiable: bool = False
    read_by_backward: bool = False
    position: int = 0
    reference: int = 0
    more: int = 0
    axis: int = 0

    @property
    def is_optional(self) -> bool:
        return self.passing == "optional" or self.kind in ("type", "rank")

    def items(self, argument: Any) -> Sequence[Any]:
        """The tensors in an argument for this parameter."""
        if self.kind != "tensor" or argument is None:
            return ()
        return list(argument) if self.passing == "list" else (argument,)


class Result(NamedTuple):
    """An output, or a value that the forward saves."""

    type: Type
    shape: Sequence[Expression]
    updates: int | None = None
    differentiable: bool = False


def _read(record: Any, members: Mapping[str, Any]) -> Any:
    return record(**{name: members[name] for name in record._fields if name in members})


def python_name(name: str) -> str:
    """Rust allows names such as `lambda`, which gain an underscore here."""
    return f"{name}_" if keyword.iskeyword(name) else name


class OpSpec:
    """What the manifest says of one op. Each part is read when first needed."""

    def __init__(self, members: Mapping[str, Any]) -> None:
        self._members = members
        self.name: str = members["name"]
        self.signature: str = members["signature"]
        self.docs: str = members["docs"]
        self.has_backward: bool = members["backward"]
        self.names = tuple(python_name(param["name"]) for param in members["params"])

    @cached_property
    def types(self) -> list[TypeParam]:
        return [_read(TypeParam, it) for it in self._members["types"]]

    @cached_property
    def axes(self) -> list[Axis]:
        return [_read(Axis, it) for it in self._members["axes"]]

    @cached_property
    def params(self) -> list[Param]:
        return [_read(Param, it) for it in self._members["params"]]

    @cached_property
    def outputs(self) -> list[Result]:
        """The returned tensors, then the new value of each parameter that is updated in place."""
        return [_read(Result, it) for it in self._members["outputs"]]

    @cached_property
    def returned(self) -> list[Result]:
        return [output for output in self.outputs if output.updates is None]

    @cached_property
    def saved(self) -> list[Result]:
        return [_read(Result, it) for it in self._members["saved"]]

    @cached_property
    def updated(self) -> list[int]:
        """The positions of the parameters that are updated in place."""
        return [output.updates for output in self.outputs if output.updates is not None]

    @cached_property
    def always_has_gradient(self) -> bool:
        """Whether some output has a gradient, whatever the element types."""
        types = [self.allowed(output.type) for output in self.returned if output.differentiable]
        return self.has_backward and any(set(allowed) <= set(FLOATS) for allowed in types)

    def allowed(self, type: Type) -> Sequence[str]:
        return (type,) if isinstance(type, str) else self.types[type].allowed


class Manifest:
    """A manifest that is whole, and of a format that this package knows."""

    def __init__(self, folder: Path) -> None:
        path = folder / "manifest.json"
        try:
            text = path.read_bytes()
        except OSError as cause:
            raise BundleError(
                f"{folder} is not a bundle: cannot read {path.name}: {cause.strerror}; "
                "`opsmith bundle CRATE --out DIR` builds one"
            ) from None
        try:
            members = json.loads(text)
            if members["format"] > FORMAT:
                raise BundleError(
                    f"{path} has format {members['format']}, but this package reads up to "
                    f"{FORMAT}; upgrade opsmith"
                )
            if zlib.crc32(text[: text.rindex(b'"crc32"')]) != members["crc32"]:
                raise BundleError(f"{path} was altered: it does not match its checksum")
            self.name: str = members["name"]
            self.target: str = members["target"]
            self.library: Path = folder / members["library"]
            stated = members["files"][members["library"]]
            self.size: int = stated["size"]
            self.crc32: int = stated["crc32"]
            self.sha256: str = stated["sha256"]
            self.ops = [OpSpec(op) for op in members["ops"]]
        except (ValueError, KeyError, TypeError, RecursionError) as cause:
            raise BundleError(f"{path} is truncated or altered: {cause!r}") from None

    def check_library(self) -> None:
        """The system's loader would crash on a damaged library, or run it."""
        machine = {"arm64": "aarch64", "AMD64": "x86_64"}.get(platform.machine())
        system = {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)
        here = f"{machine or platform.machine()}-{system}"
        if self.target != here:
            raise BundleError(f"{self.library} was built for {self.target}, but this is {here}")
        size, crc32, chunk = 0, 0, memoryview(bytearray(CHUNK_BYTES))
        try:
            with self.library.open("rb", buffering=0) as file:
                while count := file.readinto(chunk):
                    size, crc32 = size + count, zlib.crc32(chunk[:count], crc32)
        except OSError as cause:
            raise BundleError(f"cannot read {self.library}: {cause.strerror}") from None
        if size != self.size:
            raise BundleError(
                f"{self.library} is truncated or altered: it has {size} bytes, not {self.size}"
            )
        if crc32 != self.crc32:
            raise BundleError(f"{self.library} was altered: it does not match its checksum")

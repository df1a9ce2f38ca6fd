"""What `load` returns in every framework: ops with Python signatures, as attributes."""

import difflib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

from ._manifest import OpSpec, python_name


class Op:
    """An op of a bundle. It takes the arguments of its Rust signature, by position or by name.

    An optional tensor, a type or a rank may be left out. It returns a tensor, or a tuple of them.
    """

    def __init__(self, spec: OpSpec, bundle: "Ops[Any]") -> None:
        self._spec = spec
        self._names = spec.names
        self._optional = tuple(
            name for name, param in zip(spec.names, spec.params, strict=True) if param.is_optional
        )
        self._bundle = bundle
        self.__name__ = self.__qualname__ = python_name(spec.name)
        # What follows is an example in Rust.
        self.__doc__ = f"{spec.signature}\n\n{spec.docs.partition('```')[0]}".strip()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """One argument for each parameter."""
        bound = list(args)
        for name in self._names[len(args) :]:
            if name not in kwargs and name not in self._optional:
                raise TypeError(self._misfit(f"the argument `{name}` is missing", kwargs))
            bound.append(kwargs.pop(name, None))
        if len(bound) > len(self._names):
            raise TypeError(self._misfit(f"{len(args)} arguments were given", kwargs))
        if kwargs:
            raise TypeError(self._misfit(f"`{next(iter(kwargs))}` is given twice", kwargs))
        return bound

    def _misfit(self, cause: str, kwargs: Mapping[str, Any]) -> str:
        for name in kwargs:
            if name not in self._names:
                cause = f"there is no parameter `{name}`"
                if nearest := difflib.get_close_matches(name, self._names, n=1):
                    return f"{self.__name__}: {cause}; did you mean `{nearest[0]}`?"
        return f"{self.__name__}: {cause}; the op takes {', '.join(self._names)}"

    @property
    def __signature__(self) -> inspect.Signature:
        kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
        params = [
            inspect.Parameter(name, kind, default=None if name in self._optional else empty)
            for name in self._names
        ]
        # Unlike a `def`, an op may have a required parameter after an optional one.
        return inspect.Signature(params, __validate_parameters__=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._bundle, self.__name__)

    def __repr__(self) -> str:
        return f"<op {self._spec.signature}>"


AnOp = TypeVar("AnOp", bound=Op)


class Ops(Generic[AnOp]):
    """A bundle's ops, as attributes. Iterating gives their names.

    It pickles as the path of its bundle, so models that hold it can be copied, saved and sent to
    other processes.
    """

    def __init__(
        self,
        specs: Iterable[OpSpec],
        make: Callable[[OpSpec, "Ops[AnOp]"], AnOp],
        reload: Callable[[], "Ops[AnOp]"],
    ) -> None:
        self.__reload = reload
        self.__ops = {python_name(spec.name): make(spec, self) for spec in specs}
        vars(self).update(self.__ops)

    def __getattr__(self, name: str) -> AnOp:
        # Given `name` and `obj`, Python's traceback suggests the nearest op.
        raise AttributeError(f"the bundle has no op `{name}`", name=name, obj=self)

    def __iter__(self) -> Iterator[str]:
        return iter(self.__ops)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.__reload, ()

    def __repr__(self) -> str:
        return f"<ops {', '.join(self)}>"

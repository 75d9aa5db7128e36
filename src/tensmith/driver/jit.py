"""`ts.jit`: traces a NumPy function when a call needs it, and keeps what was compiled."""

from __future__ import annotations

import functools
import inspect
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any, overload

from tensmith import recipe
from tensmith.abi import ENTRY
from tensmith.algorithms.precision import as_precision
from tensmith.concurrency import cached_property, process_lock
from tensmith.driver.compile import compile
from tensmith.errors import ArgumentError
from tensmith.frontends.numpy.history import History
from tensmith.graph.inlining import KernelDialect
from tensmith.recipe import Follower, Recipe
from tensmith.runtime.module import Module, as_tuple
from tensmith.runtime.native import NativeKernel
from tensmith.runtime.routes import Routes, layout_of, make_route
from tensmith.runtime.threads import thread_count
from tensmith.target import Target, as_target

MOST_VERSIONS = 64
# Another thread may change what a function reads, between its trace and its call.
_MOST_TRIES = 4


class _Version:
    """What one trace gave. It serves every call that passes its recipe's checks."""

    def __init__(self, plan: Recipe, module: Module | None) -> None:
        self.recipe, self.module = plan, module
        self._before, self._after = Follower(plan.before), Follower(plan.after)
        kernel = module[ENTRY].kernel if module else None
        self.kernel = kernel if isinstance(kernel, NativeKernel) and kernel.can_be_routed else None
        steps = list(enumerate(plan.before, recipe.FIRST_PLACE))
        self.arrays = [step.places[0] for _, step in steps if step.action is recipe.is_array]
        # The places of all the numbers that a route is particular to.
        self.sizes = [place for place, step in steps if step.action is recipe.size_along]
        self.sizes += [step.places[0] for _, step in steps if step.action is recipe.is_size]

    def values_for(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any] | None:
        values = [args, keywords]
        try:
            return values if self._before(values) else None
        except Exception:
            # Something is missing or has changed. If that is an error, tracing will raise it.
            return None

    def inputs_in(self, values: list[Any]) -> list[Any]:
        return [values[place] for place in self.recipe.inputs]

    def run(self, values: list[Any]) -> Any:
        if self.module:
            values += as_tuple(self.module(*self.inputs_in(values)))
        self._after(values)
        return values[self.recipe.result]


class Jitted:
    """A function that is compiled for the calls that it gets."""

    # Once there is native code, Python finds a built-in function here and runs no Python first.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.compilations = 0
        self.options = options
        self._versions: list[_Version] = []
        self._history = History()
        self._compiling = process_lock()
        self._routes = Routes()
        self.__call__ = self._call

    def _call(self, /, *args: Any, **keywords: Any) -> Any:
        version, values = self._find(args, keywords) or self._add(args, keywords)
        result = version.run(values)
        if kernel := version.kernel:
            sizes = [values[place] for place in version.sizes]
            key = (version, *sizes, *[layout_of(values[place]) for place in version.arrays])
            self._routes.offer(
                args, key, functools.partial(make_route, kernel, version.recipe, values)
            )
        return result

    def module_for(self, /, *args: Any, **keywords: Any) -> Module | None:
        """The module that such a call would run; None if it would compute nothing."""
        return (self._find(args, keywords) or self._add(args, keywords))[0].module

    def profile(self, /, *args: Any, **keywords: Any) -> Any:
        """As `Module.profile`, for such a call. The arguments are not written to."""
        version, values = self._find(args, keywords) or self._add(args, keywords)
        if version.module is None:
            raise ArgumentError(f"{self!r} computes nothing in this call, so it has no profile")
        return version.module.profile(*version.inputs_in(values))

    def _find(
        self, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[_Version, list[Any]] | None:
        for version in self._versions:
            if values := version.values_for(args, keywords):
                return version, values
        return None

    def _add(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[_Version, list[Any]]:
        with self._compiling():
            tries = 0
            while not (found := self._find(args, keywords)):
                if (tries := tries + 1) > _MOST_TRIES:
                    raise ArgumentError(f"{self!r} reads something that keeps changing")
                self._keep(self._history.attempt(lambda: self._compile(args, keywords)))
        return found

    def _keep(self, version: _Version) -> None:
        # The routes would keep the oldest version's code in memory.
        routes = Routes() if len(self._versions) == MOST_VERSIONS else self._routes
        versions = [*self._versions[1 - MOST_VERSIONS :], version]
        kernel = next((x.kernel for x in versions if x.kernel), None)
        call = kernel.support.router(routes.holder, self._call) if kernel else self._call
        self._versions, self._routes, self.__call__ = versions, routes, call
        self.compilations += 1
        if self.compilations == MOST_VERSIONS:
            message = (
                f"{self!r} has been compiled {MOST_VERSIONS} times: something that it uses as a "
                "Python value, such as a loop's length, keeps changing"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=4)

    def _compile(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> _Version:
        # Imported here to keep `import tensmith` quick.
        from tensmith.driver.jit_calls import lift_jitted, lift_module  # noqa: PLC0415
        from tensmith.frontends.numpy.tracing import trace_call  # noqa: PLC0415

        lifters = {Module: lift_module, Jitted: lift_jitted}
        graph, plan = trace_call(self.function, args, keywords, self._history, lifters)
        module = compile(graph, dialects=[KernelDialect], **self.options) if graph else None
        return _Version(plan, module)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By its name if it has taken the function's; otherwise the function goes by its own."""
        name = getattr(self, "__qualname__", "")
        if _named(self.__module__, name) is not self:
            return Jitted, (self.function, self.options)
        travels = self.__module__ == "__main__" and inspect.isfunction(self.function)
        return (_arrived, (self.traveller, self.options)) if travels else name

    @cached_property
    def traveller(self) -> Callable[..., Any]:
        """A copy of the function under a name that leads to it.

        A worker has no notebook to look a name up in, and cloudpickle sends only functions whole.
        """
        f: Any = self.function
        copy = types.FunctionType(f.__code__, f.__globals__, None, f.__defaults__, f.__closure__)
        copy.__kwdefaults__, copy.__qualname__ = f.__kwdefaults__, f"{f.__qualname__}.traveller"
        return copy

    def __repr__(self) -> str:
        return f"<ts.jit of {getattr(self, '__qualname__', self.function)}>"


def _named(module: str, name: str) -> Any:
    found = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _arrived(traveller: Callable[..., Any], options: dict[str, Any]) -> Jitted:
    """A worker that has the script uses its own function, and so compiles once for all tasks."""
    own: Jitted = _named(traveller.__module__, traveller.__qualname__.removesuffix(".traveller"))
    return own if getattr(own, "traveller", None) is traveller else Jitted(traveller, options)


@overload
def jit(
    function: Callable[..., Any],
    /,
    *,
    target: Target | str = ...,
    precision: str = ...,
    threads: int | None = ...,
) -> Jitted: ...
@overload
def jit(
    *, target: Target | str = ..., precision: str = ..., threads: int | None = ...
) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    target: Target | str = "cpu",
    precision: str = "float32",
    threads: int | None = None,
) -> Any:
    """Compiles a function of NumPy code, when it is called. The options are `ts.compile`'s."""
    as_target(target), thread_count(threads)
    as_precision(precision)
    if function is None:
        return functools.partial(jit, target=target, precision=precision, threads=threads)
    if not callable(function):
        raise ArgumentError(f"ts.jit takes a function, got {type(function).__name__}")
    return Jitted(function, {"target": target, "precision": precision, "threads": threads})

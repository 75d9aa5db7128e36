"""Records the primitives that are applied to a schedule, as data that JSON can hold.

An argument is a term: a number, a string, None, or one of these tuples.

    ("tensor", n)                 schedule.tensors[n]
    ("result", n)                 the nth value that the steps so far have given
    ("stage", tensor)             schedule[tensor]
    ("read", stage, tensor, n)    the nth place at which the stage reads the tensor
    ("list", *items), ("intrinsic", name)
    ("lambda", count, *indices)   an index map; ("index", n) is its nth parameter
    ("dim", name), ("apply", operator, *operands), ("cast", value, dtype)
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from tensmith.loops.expr import Apply, Cast, Const, Dim, Expr, Load, Poly, Select, Var
from tensmith.schedule.axes import Axis
from tensmith.schedule.loop_state import LoopState
from tensmith.te.intrinsics import DotIntrinsic
from tensmith.te.language import as_index_of
from tensmith.te.matrices import MatrixIntrinsic
from tensmith.te.tensor import Tensor
from tensmith.te.value import Value

if TYPE_CHECKING:
    from tensmith.schedule.schedule import Schedule

Term = Any
Intrinsic = DotIntrinsic | MatrixIntrinsic
Class = TypeVar("Class", bound=type)

# A step can also just look up a stage's loops.
LOOK_UPS = ("axes", "reduce_axes", "loops")
# The automatic scheduler applies these whether or not they change anything.
_OFTEN_IDLE: dict[str, Callable[[Any], object]] = {
    "reorder": lambda stage: list(stage.loops),
    "transform_layout": lambda stage: stage.layout,
}


class Step(NamedTuple):
    """`stage.action(*arguments, **keywords)`, which gives `results` values."""

    stage: Term
    action: str
    arguments: Sequence[Term]
    keywords: dict[str, Term]
    results: int


@dataclass
class Trace:
    steps: list[Step] = field(default_factory=list)
    # What the steps gave, in order: axes, tensors and specialisations.
    results: list[object] = field(default_factory=list)
    # Where each first stands among them.
    numbers: dict[object, int] = field(default_factory=dict)
    # One primitive may apply others, which are not steps of their own.
    is_inside_step: bool = False

    def copy(self) -> Trace:
        return Trace(list(self.steps), list(self.results), dict(self.numbers))

    def extend(self, steps: Sequence[Step], results: Sequence[object]) -> None:
        self.steps += steps
        for result in results:
            self.numbers.setdefault(result, len(self.results))
            self.results.append(result)


def of_primitives(kind: Class) -> Class:
    """Makes each public method that the class defines a primitive, which leaves its step."""
    for name, method in list(vars(kind).items()):
        if inspect.isfunction(method) and not name.startswith("_"):
            setattr(kind, name, _recording(method))
    return kind


def is_primitive(stage: object, name: str) -> bool:
    return getattr(getattr(type(stage), name, None), "is_primitive", False)


def results_of(returned: object) -> tuple[object, ...]:
    return tuple(returned) if isinstance(returned, Sequence) else (returned,) * bool(returned)


def _recording(method: Callable[..., Any]) -> Callable[..., Any]:
    signature, state = inspect.signature(method), _OFTEN_IDLE.get(method.__name__)

    @functools.wraps(method)
    def primitive(stage: Any, /, *arguments: Any, **keywords: Any) -> Any:
        trace: Trace = stage.schedule.trace
        if trace.is_inside_step:
            return method(stage, *arguments, **keywords)
        # Axes are looked up as they stand before the step.
        ahead, before = Trace(), state and state(stage)
        call = _Namer(stage, ahead).call(signature.bind(stage, *arguments, **keywords))
        trace.is_inside_step = True
        try:
            returned = method(stage, *arguments, **keywords)
        finally:
            trace.is_inside_step = False
        if not (state and state(stage) == before):
            results = [_identity(stage.schedule, x) for x in results_of(returned)]
            step = Step(call[0], method.__name__, *call[1:], len(results))
            trace.extend([*ahead.steps, step], ahead.results + results)
        return returned

    vars(primitive)["is_primitive"] = True
    return primitive


def _identity(schedule: Schedule, value: object) -> object:
    """A copy of the schedule has other objects for its specialisations, in the same places."""
    if isinstance(value, LoopState) and (stage := schedule.stage_of(value.tensor)):
        places = [number for number, loops in enumerate(stage.variants[:-1]) if loops is value]
        return (value.tensor, *places)
    return value


class _Namer:
    """Turns what a primitive is given into terms. What makes no sense, the primitive refuses."""

    def __init__(self, stage: Any, ahead: Trace) -> None:
        """`ahead` gets the look-ups that are to follow the schedule's steps so far."""
        self.stage, self.schedule, self.ahead = stage, stage.schedule, ahead
        self.named: list[Any] = []

    def call(self, bound: inspect.BoundArguments) -> tuple[Term, list[Term], dict[str, Term]]:
        arguments, keywords = list[Term](), {}
        for name, value in list(bound.arguments.items())[1:]:
            parameter = bound.signature.parameters[name]
            if parameter.kind is parameter.VAR_POSITIONAL:
                arguments += map(self.term, value)
            elif parameter.default is parameter.empty:
                arguments.append(self.term(value))
            elif (term := self.term(value)) != parameter.default:
                keywords[name] = term
        return self.loops(self.stage), arguments, keywords

    def loops(self, stage: Any) -> Term:
        identity = _identity(self.schedule, stage)
        if known := self.result(identity):
            return known
        # A write cache inherits specialisations, which no step has returned.
        if isinstance(identity, tuple) and len(identity) > 1:
            return "variant", self.term(stage.tensor), identity[1]
        return "stage", self.term(stage.tensor)

    def result(self, value: object) -> Term:
        past = self.schedule.trace
        if value in past.numbers:
            return "result", past.numbers[value]
        number = self.ahead.numbers.get(value)
        return None if number is None else ("result", len(past.results) + number)

    def term(self, value: Any) -> Term:
        match value:
            case np.generic():
                return value.item()
            case None | int() | float() | str():
                return value
            case Axis():
                return self.result(value) or self.looked_up(value)
            case Tensor():
                self.named += filter(None, [self.schedule.stage_of(value)])
                number = self.schedule.numbers.get(value)
                return self.result(value) if number is None else ("tensor", number)
            case Load() if value in (reads := self.stage.reads_of(value.buffer)):
                tensor = self.term(value.buffer)
                place = ("read", self.loops(self.stage), tensor, reads.index(value))
                return place if len(reads) > 1 else tensor
            case Value():
                return _expression(value.expr, ())
            case _ if isinstance(value, Intrinsic):
                return "intrinsic", value.name
            case list() | tuple():
                return "list", *map(self.term, value)
            case _ if callable(value):
                return self.index_map(value)
        # A stage stands for its tensor.
        return self.term(value.tensor) if hasattr(value, "schedule") else None

    def looked_up(self, axis: Axis) -> Term:
        for loops in self.owners():
            for action in LOOK_UPS if isinstance(loops, LoopState) and axis in loops.loops else ():
                if axis in (found := getattr(loops, action)):
                    self.ahead.extend([Step(self.loops(loops), action, [], {}, len(found))], found)
                    return self.result(axis)
        return None

    def owners(self) -> Iterator[Any]:
        """Where an axis may be from, the likeliest first."""
        yield self.stage
        yield from (loops for stage in self.named for loops in stage.variants)
        yield from (loops for stage in self.schedule.stages.values() for loops in stage.variants)

    def index_map(self, function: Callable[..., Any]) -> Term:
        axes = [Var("i", size) for size in self.stage.tensor.dims]
        try:
            mapped = function(*map(Value, axes))
        except TypeError:
            return None
        indices = mapped if isinstance(mapped, Sequence) else [mapped]
        return "lambda", len(axes), *(_expression(as_index_of(x), axes) for x in indices)


def _expression(node: Expr, axes: Sequence[Var]) -> Term:
    operands = {arg: _expression(arg, axes) for arg in node.args}
    match node:
        case Const(value):
            return value
        case Var() if node in axes:
            return "index", axes.index(node)
        case Dim():
            return "dim", node.name
        case Poly():
            products = (
                _folded("mul", [*[weight][: weight != 1 or not atoms], *map(operands.get, atoms)])
                for atoms, weight in node.terms
            )
            return _folded("add", list(products))
        case Apply(op, args):
            return "apply", op.name, *map(operands.get, args)
        case Select(args):
            return "apply", "where", *map(operands.get, args)
        case Cast(value):
            return "cast", operands[value], Value(node).dtype.name
    return None


def _folded(operator: str, terms: Sequence[Term]) -> Term:
    return functools.reduce(lambda a, b: ("apply", operator, a, b), terms)

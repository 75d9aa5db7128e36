"""Computes producers inside a consumer's loop over blocks of rows, when they share those rows.

This is what makes one pass of a softmax, a norm or a chain of stencils, and keeps attention's
scores in cache.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass

from tensmith.autoschedule.accesses import Role, assumed_length
from tensmith.autoschedule.inlining import is_wide
from tensmith.autoschedule.plan import Plan
from tensmith.loops.bounds import lower_bound, upper_bound
from tensmith.loops.estimates import TYPICAL_SIZE, estimate, steps
from tensmith.loops.expr import Const, Expr, Var
from tensmith.loops.polynomial import as_index, constant_of, factor_out, product
from tensmith.loops.walk import loads_of, substitute
from tensmith.schedule import Axis, Schedule, Stage
from tensmith.te.tensor import Tensor

# With fewer rows than this, if they are long, each stage is better shared out by itself.
_FEWEST_ROWS = 17
_LONGEST_SERIAL_ROW = 1 << 18
_LARGEST_SERIAL_ITEM = 1 << 14
_WIDEST_HALO = 8
# Rows to a block for each row of halo, which two blocks both compute.
_ROWS_PER_HALO = 8
# Rows of this many bytes go one at a time, in blocks that would suit at least this halo.
_SHORTEST_SLIDING_ROW = 1024
_SLIDING_HALO = 3
# A block along the axis that is contiguous in memory takes at least this many vectors.
_FEWEST_VECTORS = 4
# Such a block takes a short strip from many places; with more, whole passes are quicker.
_MOST_STRIPS = 256
# Placing each guest takes a pass over the others. A longer chain makes several nests.
_MOST_GUESTS = 64
# More, and a row's peak that is found again for each piece of the row takes quadratic time.
_MOST_REPEATS = 4


@dataclass(frozen=True)
class _Window:
    """An index from `scale * axis + low` to `scale * axis + high`, for one of the host's axes."""

    axis: Axis
    scale: int
    low: int
    high: int

    @property
    def halo(self) -> int:
        return max(self.high - self.low + 1 - self.scale, 0)

    def length(self, rows: int) -> int:
        return self.scale * (rows - 1) + self.high - self.low + 1


# For a stage inside a host's loops: the part of each of its axes that one step needs.
_Windows = dict[Expr, _Window]


def nest_stages(
    schedule: Schedule, plans: Mapping[Tensor, Plan], constants: Set[Tensor]
) -> dict[Tensor, Role]:
    """The part that each stage plays, for those that are hosts or guests."""
    rows = {tensor: list(plan.rows) for tensor, plan in plans.items()}
    guests: dict[Tensor, list[Tensor]] = defaultdict(list)
    # A host's guests and theirs, consumers first.
    inside: dict[Tensor, list[Tensor]] = defaultdict(list)
    # For each stage, the nests that it is in, innermost first. The first is its own.
    nests: dict[Tensor, dict[Tensor, _Windows]] = {}
    for tensor, stage in reversed(schedule.stages.items()):
        own = {stage.variables[axis]: _Window(axis, 1, 0, 0) for axis in rows[tensor]}
        nests[tensor] = {tensor: dict(own.items())}
        consumers = schedule.consumers(tensor)
        is_kept = tensor in constants or schedule.is_output(stage.tensor)
        if stage.definition.itself or is_kept or not consumers or any(map(is_wide, consumers)):
            continue
        around = [
            h for h in nests[consumers[0].tensor] if all(h in nests[c.tensor] for c in consumers)
        ]
        if any(len(inside[host]) >= _MOST_GUESTS for host in around):
            continue
        found = {h: _follow(stage, {c: nests[c.tensor][h] for c in consumers}) for h in around}
        for position, host in enumerate(around):
            outers = around[position + 1 :]
            if stage.reduction and any(_repeats(rows[x], found[x]) for x in outers):
                continue
            if shared := _shared_rows(plans[host], rows[host], plans[tensor], found[host]):
                rows[host] = shared
                guests[host].append(tensor)
                nests[tensor].update({outer: found[outer] for outer in around[position:]})
                for outer in around[position:]:
                    inside[outer].append(tensor)
                if plans[tensor].block or not plans[host].block:
                    # Only the large blocks of a contraction are worth cutting up again.
                    del nests[tensor][tensor]
                break

    roles: dict[Tensor, Role] = defaultdict(Role)
    for host in reversed(schedule.stages):
        if host not in guests:
            continue
        members = {x: nests[x][host] for x in (*reversed(inside[host]), host)}
        role, plan = roles[host], plans[host]
        role.rows, role.block = _cut(plan, rows[host], members, plans, is_guest=bool(role.host))
        if not plan.block:
            role.block = max(role.block, *(plans[guest].block for guest in guests[host]))
        role.slides = _should_slide(plan, role.rows, members, plans)
        if role.slides:
            role.block = _ROWS_PER_HALO * max(_halo(role.rows[-1], members), _SLIDING_HALO)
        heights = {**dict.fromkeys(role.rows, 1), role.rows[-1]: 1 if role.slides else role.block}
        for tensor, windows in members.items():
            lengths = roles[tensor].lengths
            for axis, var in schedule[tensor].variables.items():
                if (window := windows.get(var)) and window.axis in heights:
                    length = window.scale if role.slides else window.length(heights[window.axis])
                    lengths[axis] = min(length, lengths.get(axis, length))
        is_cut = role.block > 1 and role.rows[-1] in plan.accesses.spatial
        role.group = plan.group if is_cut else 1
        for guest in guests[host]:
            roles[guest].host, roles[guest].is_grouped = host, role.group > 1
        alike = [x for x in guests[host] if x.dims == host.dims and not plans[x].block]
        alike = [x for x in alike if plans[x].accesses.is_heavy]
        is_large = product(host.dims).high * host.dtype.bytes > plan.accesses.target.cache_bytes(2)
        row = steps(axis for axis in plan.stage.axes if axis not in role.rows) * host.dtype.bytes
        is_large &= 8 * row <= plan.accesses.target.cache_bytes(2)
        if alike and is_large and not (role.host or plan.block):
            roles[max(alike, key=lambda x: plans[x].accesses.operations)].fetches_ahead = True
            for tensor in members:
                roles[tensor].is_fetched = True
    return roles


def _shared_rows(host: Plan, rows: list[Axis], guest: Plan, windows: _Windows) -> list[Axis]:
    """The host's rows once it has this guest; none if that would not pay."""
    if guest.stands_alone:
        return []
    halos = {window.axis: window.halo for window in windows.values()}
    shared = [axis for axis in rows if axis in halos]
    # A halo is computed again by each step, so only the axis that is taken in blocks may have one.
    shared = shared[: next((n + 1 for n, axis in enumerate(shared) if halos[axis]), None)]
    if host.block:
        return rows if shared == rows and not any(halos.values()) else []
    rest = assumed_length(product(x.extent for x in host.accesses.spatial if x not in shared))
    if shared and _is_contiguous(host, shared[-1]) and rest > _MOST_STRIPS:
        return []
    is_heavy = 4 * steps(guest.stage.variables) >= steps(host.stage.axes)
    pays = shared == rows or is_heavy
    if guest.block and (not guest.starts_cheaply or any(halos[axis] for axis in shared)):
        return []
    if shared and host.accesses.is_batch(shared):
        # There is often one item, which would leave all the work to one thread.
        item = steps(guest.stage.variables) // steps(shared)
        return shared if pays and item <= _LARGEST_SERIAL_ITEM and not guest.block else []
    pieces = steps(shared)
    if shared and _is_contiguous(host, shared[-1]):
        pieces = -(-pieces // (_FEWEST_VECTORS * host.accesses.lanes(shared[-1])))
    typical = {size: as_index(TYPICAL_SIZE) for axis in shared for size in axis.extent.variables}
    work = substitute(product(axis.extent for axis in guest.stage.variables), {**typical})
    is_long = work.high > _LONGEST_SERIAL_ROW * pieces
    has_enough = pieces >= (_FEWEST_ROWS if is_long or any(halos.values()) else 1)
    return shared if pays and has_enough and steps(shared) >= 8 * guest.block else []


def _repeats(rows: list[Axis], windows: _Windows) -> bool:
    """Whether steps through these rows would each need the same part of a stage."""
    followed = {window.axis for window in windows.values()}
    return any(axis.extent.high > _MOST_REPEATS for axis in rows if axis not in followed)


def _is_contiguous(host: Plan, axis: Axis) -> bool:
    whole = [x for x in host.accesses.all if all(map(x.varies_with, host.accesses.spatial))]
    return any(access.distance(axis) == 1 for access in whole)


def _halo(axis: Axis, members: Mapping[Tensor, _Windows]) -> int:
    return max(x.halo for each in members.values() for x in each.values() if x.axis is axis)


def _should_slide(
    host: Plan, rows: list[Axis], members: Mapping[Tensor, _Windows], plans: Mapping[Tensor, Plan]
) -> bool:
    """Whether its rows are so long that a block worth its halo would not stay in cache."""
    length = product(axis.extent for axis in host.accesses.spatial if axis not in rows)
    is_long = length.high * host.stage.tensor.dtype.bytes >= _SHORTEST_SLIDING_ROW
    streams = not any(plans[tensor].block for tensor in members)
    return is_long and streams and _halo(rows[-1], members) > 0 and rows[-1:] != host.vector[-1:]


def _cut(
    host: Plan,
    rows: list[Axis],
    members: Mapping[Tensor, _Windows],
    plans: Mapping[Tensor, Plan],
    *,
    is_guest: bool,
) -> tuple[list[Axis], int]:
    """The axes that the host steps through, and how many steps of the last make a block."""
    if host.block:
        return rows, host.block
    target = host.accesses.target
    room = target.cache_bytes(1) // 2

    def bytes_per_step(axes: list[Axis]) -> int:
        total = 0
        for tensor, windows in members.items():
            count = tensor.dtype.bytes
            for axis, var in plans[tensor].stage.variables.items():
                window = windows.get(var)
                is_cut = window and window.axis in axes
                length = max(estimate(var.extent), 1)
                if plans[tensor].vector[-1:] == [axis] and not is_guest:
                    length = assumed_length(var.extent)
                count *= window.scale if window and is_cut else length
            total += count
        return total

    while len(rows) > 1 and bytes_per_step(rows[:-1]) <= 2 * room:
        rows = rows[:-1]
    last = rows[-1]
    block = max(room // bytes_per_step(rows), _ROWS_PER_HALO * _halo(last, members), 1)
    if _is_contiguous(host, last):
        block = max(block, _FEWEST_VECTORS * host.accesses.lanes(last))
    block = 1 << (block.bit_length() - 1)
    return rows, min(block, max(last.extent.high, 1)) if isinstance(last.extent, Const) else block


def _follow(stage: Stage, consumers: Mapping[Stage, _Windows]) -> _Windows:
    """The producer's axes along which all reads stay near one of the host's."""
    reads = [
        (windows, x)
        for user, windows in consumers.items()
        for member in stage.tensor.family
        for x in loads_of(user.body, member)
    ]
    result: _Windows = {}
    for number, axis in enumerate(stage.definition.axes):
        each = [_window_of(read.indices[number], windows) for windows, read in reads]
        known = [window for window in each if window]
        if len(known) == len(each) and len({(x.axis, x.scale) for x in known}) == 1:
            low, high = min(x.low for x in known), max(x.high for x in known)
            whole = _Window(known[0].axis, known[0].scale, low, high)
            if whole.halo <= _WIDEST_HALO:
                result[axis] = whole
    return result


def _window_of(index: Expr, windows: _Windows) -> _Window | None:
    """It follows the variable that moves it furthest."""
    options = []
    for var in windows.keys() & index.variables:
        factor, rest = factor_out(index, var)
        scale, low, high = map(constant_of, (factor, lower_bound(rest), upper_bound(rest)))
        if scale and scale > 0 and low is not None and high is not None and rest.is_pure:
            old = windows[var]
            new = _Window(
                old.axis, scale * old.scale, scale * old.low + low, scale * old.high + high
            )
            if isinstance(var, Var) and var not in rest.variables:
                options.append((new.halo, var.order, new))
    return min(options)[2] if options else None

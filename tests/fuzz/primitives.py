"""Random chains of schedule primitives."""

import tensmith as ts
from fuzz import picker

SCOPES = ["global", "shared", "local"]
INDEX_MAPS = [
    lambda *i: i[::-1],
    lambda *i: (*(x // 4 for x in i), *(x % 4 for x in i)),
    lambda *i: (*i[:-1], sum(i) + 1),
]
# Several primitives in a row, for what single steps would seldom reach.
RECIPES = ["transpose", "slide", "store_at", "tensorize"]
FAVOURED = ["split", "split", "vectorize", "vectorize", "reorder", "compute_at", "slide"]
FAVOURED += ["reverse_compute_at", "transpose", "fuse", "rfactor"]


def random_actions(random, schedule):
    """By name, a function that applies each primitive at a random place. It may be refused."""

    pick = picker(random)
    stages = list(schedule.stages.values())
    stage = pick(stages)
    loops = pick(stage.variants)
    axis, second, factor = pick(loops.loops), pick(loops.loops), pick([1, 2, 3, 4, 4, 6, 8, 32])
    read = pick(sorted(stage.body.buffers - {stage.definition.itself}, key=lambda x: x.serial))
    consumer = pick([*schedule.consumers(stage.tensor) * 4, *stages])
    other = pick([x for x in stages if x is not stage]) or stage
    producer = schedule.stage_of(read) or other
    place = random.integers(max(len(loops.loops) - 1, 1))
    term = pick([x for x in loops.loops if x.reduces])
    size = ts.dim(pick("mn"))

    def slide():
        stage.compute_at(consumer, pick([*consumer.loops[:1], *consumer.loops]))
        stage.store_root()

    def store_at():
        if not stage.attachment:
            stage.compute_at(consumer, pick(consumer.loops))
        host = schedule[stage.attachment.host]
        stage.store_at(host, pick(host.loops))

    def transpose():
        for each in [*loops.axes, None, None][:2][:: pick([1, -1])]:
            loops.vectorize(each, 4)

    def lay_out():
        stage.transform_layout(pick(INDEX_MAPS), pick([None, 1]))
        if stage.tensor not in schedule.outputs:
            stage.align_storage(factor)

    def tensorize():
        _, steps = loops.split(term, 4)
        loops.tensorize(steps, ts.intrinsics.dot_u8_i8)

    return {
        "transpose": transpose,
        "slide": slide,
        "store_at": store_at,
        "tensorize": tensorize,
        "split": lambda: loops.split(axis, factor, pick(["guard", "guard", "clamp", "shorten"])),
        "tile": lambda: loops.tile(axis, second, factor, pick([factor, 4])),
        "fuse": lambda: loops.fuse(*[*loops.loops, None, None][place : place + 2]),
        "reorder": lambda: loops.reorder(
            *(loops.loops[n] for n in random.permutation(len(loops.loops)))
        ),
        "unroll": lambda: loops.unroll(axis),
        "parallel": lambda: loops.parallel(axis),
        "bind": lambda: loops.bind(axis, pick(["blockIdx.x", "threadIdx.x"])),
        "vectorize": lambda: loops.vectorize(axis, pick([None, 3, 4, 4, 4, 8])),
        "partition": lambda: loops.partition(axis),
        "accumulate": lambda: loops.accumulate(term),
        "pack": lambda: loops.pack(read, pick([None, axis])),
        "prefetch": lambda: loops.prefetch(schedule.outputs[0] if factor == 6 else read, axis),
        "specialize": lambda: stage.specialize(pick([size == factor, size < 6])),
        "inline": stage.inline,
        "compute_root": stage.compute_root,
        "compute_at": lambda: stage.compute_at(consumer, pick(consumer.loops)),
        "reverse_compute_at": lambda: stage.reverse_compute_at(producer, pick(producer.loops)),
        "compute_with": lambda: stage.compute_with(other, pick(other.loops)),
        "cache_read": lambda: schedule[read].cache_read(
            pick(SCOPES), [stage], pick([None, *INDEX_MAPS])
        ),
        "cache_write": lambda: stage.cache_write(pick(SCOPES)),
        "rfactor": lambda: stage.rfactor(term),
        "transform_layout": lay_out,
    }

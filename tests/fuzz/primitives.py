"""Random chains of schedule primitives."""

import tensmith as ts

SCOPES = ["global", "shared", "local"]
INDEX_MAPS = [
    lambda *i: i[::-1],
    lambda *i: (*(x // 4 for x in i), *(x % 4 for x in i)),
    lambda *i: (*i[:-1], sum(i) + 1),
]


def apply_random_primitive(random, schedule):
    """Returns the primitive's name. It may be refused."""

    def pick(options):
        return options[random.integers(len(options))] if len(options) else None

    stages = list(schedule.stages.values())
    stage = pick(stages)
    loops = pick(stage.variants)
    axis, second, factor = pick(loops.loops), pick(loops.loops), pick([1, 2, 3, 4, 4, 6, 8, 32])
    read = pick(sorted(stage.body.buffers - {stage.definition.itself}, key=lambda x: x.serial))
    consumer = pick([*schedule.consumers(stage.tensor) * 4, *stages])
    other = pick([x for x in stages if x is not stage]) or stage
    producer = schedule.stage_of(read) or other
    host = schedule[stage.attachment.host] if stage.attachment else consumer
    place = random.integers(max(len(loops.loops) - 1, 1))
    size = ts.dim(pick("mn"))

    def slide():
        stage.compute_at(consumer, pick(consumer.loops))
        stage.store_root()

    def transpose():
        for each in [*loops.axes, None, None][:2][:: pick([1, -1])]:
            loops.vectorize(each, 4)

    actions = {
        "transpose": transpose,
        "split": lambda: loops.split(axis, factor, pick(["guard", "guard", "clamp", "shorten"])),
        "tile": lambda: loops.tile(axis, second, factor, pick([factor, 4])),
        "fuse": lambda: loops.fuse(*[*loops.loops, None, None][place : place + 2]),
        "reorder": lambda: loops.reorder(
            *(loops.loops[n] for n in random.permutation(len(loops.loops)))
        ),
        "unroll": lambda: loops.unroll(axis if axis and axis.extent.high <= 6 else None),
        "parallel": lambda: loops.parallel(axis),
        "bind": lambda: loops.bind(axis, pick(["blockIdx.x", "threadIdx.x"])),
        "vectorize": lambda: loops.vectorize(axis, pick([None, 3, 4, 4, 4, 8])),
        "partition": lambda: loops.partition(axis),
        "accumulate": lambda: loops.accumulate(axis),
        "pack": lambda: loops.pack(read, pick([None, axis])),
        "prefetch": lambda: loops.prefetch(read, axis),
        "tensorize": lambda: loops.tensorize(loops.split(axis, 4)[1], ts.intrinsics.dot_u8_i8),
        "specialize": lambda: stage.specialize(pick([size == factor, size < 6])),
        "inline": stage.inline,
        "compute_root": stage.compute_root,
        "compute_at": lambda: stage.compute_at(consumer, pick(consumer.loops)),
        "store_at": lambda: stage.store_at(host, pick(host.loops)),
        "store_root": slide,
        "reverse_compute_at": lambda: stage.reverse_compute_at(producer, pick(producer.loops)),
        "compute_with": lambda: stage.compute_with(other, pick(other.loops)),
        "cache_read": lambda: schedule[read].cache_read(
            pick(SCOPES), [stage], pick([None, *INDEX_MAPS])
        ),
        "cache_write": lambda: stage.cache_write(pick(SCOPES)),
        "rfactor": lambda: stage.rfactor(axis),
        "transform_layout": lambda: stage.transform_layout(pick(INDEX_MAPS), pick([None, 1])),
    }
    favoured = [
        "split",
        "split",
        "vectorize",
        "vectorize",
        "reorder",
        "compute_at",
        "reverse_compute_at",
    ]
    name = pick([*actions, *favoured])
    actions[name]()
    return name

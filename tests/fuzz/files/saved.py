"""Changed saved modules, pickles and entries of the cache, against the unchanged module.

Bytes are damaged; or records are changed and the checksum is made right again. The object code, the
weights and the formula by which a state grows are the program itself, and any other one is as
well-formed. So those are changed only where a checksum tells; and changed loops are only read.
"""

import json
import os
import pickle
import struct
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np

import tensmith as ts
from fuzz.files.changes import damaged, edit_list, integer
from support import normal
from support.models import Model
from support.shipping import classifier, picking
from tensmith.driver import records
from tensmith.runtime import archive

IDS = np.array([3, 49, 0, 7])
HEADER = 56


def _with_variants():
    m = Model()
    module = ts.compile(m.finish(m.Add(m.input("x", ["n"]), m.input("y", ["m"]))))
    module(normal(3), normal(1))
    return module


def _with_state():
    m = Model()
    both = m.Concat(m.input("seen", ["past", 2]), m.input("x", ["n", 2]), axis=0)
    return ts.compile(m.finish(m.ReduceMax(both, [0]), both), state={"seen": both})


@cache
def modules(folder):
    """The bytes of each one's file, and its calls, each with its outcome."""
    made = []
    for module, *calls in [
        (ts.compile(classifier()), [IDS], [IDS + 1]),
        (ts.compile(picking()), [normal(12), np.array(2)]),
        (_with_variants(), [normal(3), normal(3)], [normal(3), normal(1)]),
        (_with_state(), [normal(3, 2)], [normal(1, 2)]),
    ]:
        module.save(folder / "module.tsm")
        made.append(
            ((folder / "module.tsm").read_bytes(), [(x, outcome(module, x)) for x in calls])
        )
    return made


def outcome(module, arguments):
    try:
        results = module(*arguments)
    except (ts.Error, MemoryError):
        return None
    return [
        (x.shape, x.dtype, x.tobytes())
        for x in (results if isinstance(results, tuple) else [results])
    ]


def _formula_rows(rows):
    """Those of the formula by which a state grows."""
    found = [row[4][0] for row in rows if row[0] == "State" and row[4]]
    for number in found:
        found += [field[0] for field in rows[number] if isinstance(field, list)]
    return found


def _changed_rows(random, rows):
    kept = _formula_rows(rows)
    row, how = random.choice([x for n, x in enumerate(rows) if n not in kept]), random.random()

    def field():
        others = [None, True, 0.5, "", "x", [], [[0]], {}, [-1], [len(rows)], 10**400]
        near = random.choice([*random.choice(rows), 0])
        return random.choice(
            [integer(random), [random.randrange(len(rows))], near, *[random.choice(others)]]
        )

    if how < 0.15:
        edit_list(random, rows, lambda: random.choice([row, field()]))
    elif how < 0.3:
        row[0] = random.choice([*records._READERS, "section"])
    elif how < 0.45 or len(row) < 2:
        edit_list(random, row, field)
    else:
        row[random.randrange(1, len(row))] = field()
    return json.dumps(rows).encode()


def resealed(random, data, documents):
    """Another well-formed file. `documents` are the numbers of the sections that are JSON."""
    sections, how = archive.unpack(archive.as_bytes(data), "the seed"), random.random()
    number = random.choice(documents)
    document = sections[number].tobytes()
    if how < 0.8:
        sections[number] = archive.as_bytes(_changed_rows(random, json.loads(document)))
    elif how < 0.88:
        other = random.choice([damaged(random, document)] * 9 + [b"[" * 100_000])
        sections[number] = archive.as_bytes(other)
    elif how < 0.94:
        edit_list(random, sections, lambda: archive.as_bytes(b""))
    else:
        table = bytearray(data)
        place = HEADER + 8 * random.randrange(2 * len(sections))
        struct.pack_into("<Q", table, place, abs(integer(random)))
        table[24:HEADER] = archive.digest([archive.as_bytes(table[HEADER:])])
        return bytes(table)
    return b"".join(piece.tobytes() for piece in archive.pack(sections))


def _judged(load, calls, enter):
    try:
        enter("loading")
        module = load()
    except ts.Error as error:
        return f"{type(error).__name__} when loaded"
    enter("calling")
    got = [outcome(module, arguments) for arguments, _ in calls]
    assert all(x in (None, wanted) for x, (_, wanted) in zip(got, calls, strict=True)), "it differs"
    try:
        enter("reading the recipe")
        module.origin.stages()
    except ts.Error as error:
        return f"{type(error).__name__} when the recipe is read"
    return "the same results" if got == [x for _, x in calls] else "an error when called"


def _in_a_file(random, folder, enter):
    data, calls = random.choice(modules(folder))
    is_damaged = random.random() < 0.25
    new = damaged(random, data) if is_damaged else resealed(random, data, [-2, -2, -2, -1])
    archive.write(path := folder / "changed.tsm", [archive.as_bytes(new)])
    return _judged(lambda: ts.load(path), calls, enter)


@cache
def _pickled():
    module = ts.compile(classifier(), shapes={"ids": [4]})
    return module.__reduce__(), [([IDS], outcome(module, [IDS]))]


def _in_a_pickle(random, folder, enter):
    """What lies round the module's bytes is for `pickle` to judge."""
    (function, (data, *rest)), calls = _pickled()
    new = damaged(random, data) if random.random() < 0.5 else resealed(random, data, [-2, -1])

    class Changed:
        def __reduce__(self):
            return function, (new, *rest)

    return _judged(lambda: pickle.loads(pickle.dumps(Changed())), calls, enter)


def _caching(folder):
    return mock.patch.dict(os.environ, TENSMITH_CACHE_MB="64", TENSMITH_CACHE_DIR=str(folder))


@cache
def _entries(folder):
    m = Model()
    model = m.finish(m.Add(m.input("x", [3]), normal(3))).SerializeToString()
    calls = [([normal(3)], outcome(ts.compile(model), [normal(3)]))]
    with _caching(folder):
        ts.compile(model)
    entries = {path: path.read_bytes() for path in Path(folder / "modules").iterdir()}
    assert len(entries) == 2, "expected the module, and the note that leads to it"
    return model, calls, sorted(entries.items(), key=lambda entry: len(entry[1]))


def _in_the_cache(random, folder, enter):
    """The compile must succeed, whatever it finds there."""
    model, calls, entries = _entries(folder)
    number = random.randrange(2)
    for place, (path, data) in enumerate(entries):
        if place == number:
            is_damaged = random.random() < 0.4
            data = damaged(random, data) if is_damaged else resealed(random, data, [-1 - number])
        archive.write(path, [archive.as_bytes(data)])
    with _caching(folder):
        enter("compiling")
        module = ts.compile(model)
    return _judged(lambda: module, calls, enter)


def trial(random, folder, enter):
    places = {_in_a_file: "file", _in_a_pickle: "pickle", _in_the_cache: "cache"}
    (run,) = random.choices(list(places), [75, 15, 10])
    return f"{places[run]}: {run(random, folder, enter)}"

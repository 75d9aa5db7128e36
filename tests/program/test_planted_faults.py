"""The random graphs can fail: each fault that is planted here must be found by one of them."""

import multiprocessing
import re
from dataclasses import replace

import pytest

from fuzz.graphs.checking import check
from tensmith.algorithms import softmax
from tensmith.graph import fusion, ops
from tensmith.loops.passes import memory
from tensmith.program import control, host

MOST_GRAPHS = 400


def kernels_are_shared_whatever_their_attributes(wrap):
    @wrap(host, "structure_of")
    def _(structure_of, group):
        inputs, operations = structure_of(group)
        return inputs, group.result.type, tuple((x[0], x[2]) for x in operations)


def a_scatter_overwrites_a_table_that_others_read(wrap):
    @wrap(host.Host, "_compute")
    def _(compute, self, group):
        if isinstance(root := group.operations[-1], ops.Scatter):
            table = self.buffers[root.operands[0]]
            if table in self.temporaries and root.result not in self._sinks:
                self.buffers[root.result] = table
        compute(self, group)


def a_product_is_made_of_rounded_weights(wrap):
    @wrap(host, "compile_group")
    def _(compile_group, group, operands, target, precision, **options):
        return compile_group(group, operands, target, "bfloat16", **options)


def attention_forgets_to_divide(wrap):
    wrap(softmax, "select")(lambda _, condition, chosen, otherwise: otherwise)


def readers_take_every_result_for_row_major(wrap):
    @wrap(host, "compile_group")
    def _(compile_group, *arguments, **options):
        kernel = compile_group(*arguments, **options)
        return replace(kernel, result_layout=tuple(sorted(kernel.result_layout)))


def what_is_needed_whole_gets_any_layout(wrap):
    @wrap(host, "must_be_row_major")
    def _(must_be_row_major, value):
        return must_be_row_major(value) and not fusion._is_needed_whole(value)


def a_buffer_is_freed_one_step_early(wrap):
    @wrap(memory, "_lives")
    def _(lives, body):
        return {x: life[:-1] or life for x, life in lives(body).items()}


def a_slot_keeps_the_size_of_its_first_tenant(wrap):
    @wrap(memory, "_share")
    def _(share, lives, sizes):
        slots, _ = share(lives, sizes)
        firsts = {slot: sizes[buffer] for buffer, slot in reversed(slots.items())}
        return slots, [firsts[slot] for slot in range(len(firsts))]


def a_loop_writes_the_half_that_it_reads(wrap):
    @wrap(control._Alternating, "offset")
    def _(offset, self, step):
        return offset(self, 0)


def search(fault, seed, found):
    def wrap(owner, name):
        original = getattr(owner, name)
        return lambda new: setattr(owner, name, lambda *x, **named: new(original, *x, **named))

    fault(wrap)
    for seed.value in range(MOST_GRAPHS):
        try:
            check(seed.value)
        except AssertionError as error:
            # One of the compiler's own assertions would show nothing about the comparison.
            if wrong := re.search(r"\w+ in call \d, fused", str(error)):
                found.value = wrong[0].encode()
                return


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "fault",
    [
        kernels_are_shared_whatever_their_attributes,
        a_scatter_overwrites_a_table_that_others_read,
        a_product_is_made_of_rounded_weights,
        attention_forgets_to_divide,
        readers_take_every_result_for_row_major,
        what_is_needed_whole_gets_any_layout,
        a_buffer_is_freed_one_step_early,
        a_slot_keeps_the_size_of_its_first_tenant,
        a_loop_writes_the_half_that_it_reads,
    ],
)
def test_a_planted_fault_is_found(fault):
    """In a process of its own, since it may write anywhere."""
    context = multiprocessing.get_context("fork")
    seed, found = context.Value("i"), context.Array("c", 100)
    (child := context.Process(target=search, args=(fault, seed, found))).start()
    child.join()
    assert found.value or child.exitcode < 0
    print(f"{fault.__name__}: seed {seed.value}, {found.value.decode() or 'a signal'}")

"""PyTorch's own OpInfo samples, for each operator that we claim."""

import random

import pytest
import torch

from support.torch_samples import CLAIMED, VARIANTS, check, samples
from tensmith.frontends.torch.call import TRANSLATORS
from tensmith.frontends.torch.decompositions import decompositions, draws_random_numbers


@pytest.mark.parametrize("name", random.Random(0).sample(CLAIMED, 150))
def test_one_sample(name):
    chance = random.Random(name)
    for variant in chance.sample(list(VARIANTS), len(VARIANTS)):
        if found := samples(name, variant):
            return check(name, variant, chance.choice(found))
    pytest.fail(f"{name} has no samples")


@pytest.mark.opinfo
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", CLAIMED)
def test_every_sample(name, variant):
    found = samples(name, variant)
    if not found:
        pytest.skip("PyTorch has no such samples")
    # Half of the time for one sample is PyTorch's own cost for each graph.
    for start in range(0, len(found), 16):
        check(name, variant, *found[start : start + 16])


def test_the_core_operators_that_we_lack_are_those_in_the_manual():
    known = {*TRANSLATORS, *(operator.name() for operator in decompositions())}
    lacking = set()
    for schema in torch._C._jit_get_all_schemas():
        space, _, name = schema.name.partition("::")
        if space == "aten":
            operator = getattr(getattr(torch.ops.aten, name), schema.overload_name or "default")
            is_ours = not (schema.is_mutable or operator.is_view or draws_random_numbers(operator))
            gives_tensor = "Tensor" in str(schema).rpartition("->")[2]
            if torch.Tag.core in operator.tags and is_ours and gives_tensor:
                lacking |= {name} if operator.name() not in known else set()
    assert lacking == {
        "_cdist_forward",
        "_embedding_bag",
        "_fft_c2r",
        "_fft_r2c",
        "_pdist_forward",
        "nonzero",
    }

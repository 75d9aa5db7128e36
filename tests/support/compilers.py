"""C compilers, and programs that call an exported module. A missing tool skips its tests."""

import os
import shlex
import shutil
import subprocess

import numpy as np
import pytest

from tensmith.abi import evaluate_size

STRICT = "-std=c11 -Wall -Wextra -Wpedantic -Werror"
# These stop at undefined behaviour with no run-time library, so Python can load what they build.
_TRAPPING = f"{STRICT} -fsanitize=undefined,float-cast-overflow -fsanitize-undefined-trap-on-error"
CHECKING = {
    "gcc": f"gcc {_TRAPPING}",
    "clang": f"clang {_TRAPPING}",
    "plain": f"gcc {_TRAPPING} -DTENSMITH_PLAIN",
}


def is_installed(command):
    """In CI nothing may be missing."""
    tool = shlex.split(command)[0]
    assert shutil.which(tool) or not os.environ.get("TENSMITH_TEST_ALL"), f"{tool} is missing"
    return bool(shutil.which(tool))


def need(*commands):
    for command in commands:
        if not is_installed(command):
            pytest.skip(f"needs {shlex.split(command)[0]}; .ci/run lists the packages")


# The target, as a parameter of a test.
C = pytest.param("c", marks=pytest.mark.skipif(not is_installed("cc"), reason="needs cc"))


def built_with(command, module):
    """A module for the target "c", compiled now by this command."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", command)
        module.address(module.function_names[0])
    return module


def run(command, *arguments, quiet=True, **options):
    """Unless it need not be `quiet`, a warning is a failure too."""
    outcome = subprocess.run(
        [*shlex.split(command), *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert (outcome.returncode, outcome.stderr * quiet) == (0, ""), outcome.stderr
    return outcome.stdout


FILES = """
#include <stdio.h>
#include <stdlib.h>

/* Into memory of just that size, so that a sanitiser sees any overrun. */
static void *contents(const char *name, size_t size) {
  FILE *file = fopen(name, "rb");
  void *data = malloc(size);
  if (!file || fread(data, 1, size, file) != size) abort();
  fclose(file);
  return data;
}
"""


def call_from_c(module, inputs, folder, compiler, suffix=".o", runner="", threads=2):
    """Exports the module, and calls it from a program. An error comes back as its text."""
    need(compiler, *filter(None, [runner]))
    module.export(folder / f"m{suffix}")
    (folder / "main.c").write_text(_program(module, inputs, folder, threads))
    libraries = ["-lm"] + ["-pthread"] * (suffix != ".c")
    run(compiler, "main.c", folder / f"m{suffix}", "-o", "main", *libraries, cwd=folder)
    lines = run(f"{runner} ./main", cwd=folder).splitlines()
    if lines[0] != "success":
        return lines[0]
    results = [
        np.fromfile(folder / f"output{number}", spec.dtype).reshape(list(map(int, line.split())))
        for number, (spec, line) in enumerate(zip(module.outputs, lines[1:], strict=True))
    ]
    return results[0] if len(results) == 1 else tuple(results)


def _program(module, inputs, folder, threads):
    (signature,) = module.origin.executable.signatures
    sizes = {x.name: (inputs[x.param].shape[x.axis] - x.offset) // x.scale for x in signature.sizes}
    before, arguments, after, owned = [], [], [], ["(void *)context.weights", "context.arena"]
    for number, array in enumerate(inputs):
        array.tofile(folder / f"input{number}")
        before.append(f'void *x{number} = contents("input{number}", {array.nbytes});')
        arguments.append(f"x{number}")
        owned.append(f"x{number}")
    provided = signature.is_provided[len(inputs) :]
    for number, (spec, is_provided) in enumerate(zip(module.outputs, provided, strict=True)):
        name, rank = f"y{number}", len(spec.shape)
        if is_provided:
            before.append(f"m_{spec.dtype}_{rank}d {name};")
            shape, data = [f"{name}.shape[{axis}]" for axis in range(rank)], f"{name}.data"
        else:
            shape, data = [str(evaluate_size(size, sizes)) for size in spec.shape], name
        size = " * ".join([f"(size_t){spec.dtype.itemsize}", *shape])
        before += [f"void *{name} = malloc({size});"] * (not is_provided)
        arguments.append("&" * is_provided + name)
        shown = "".join(f'printf("%ld ", (long){each}); ' for each in shape)
        after.append(
            f'if (!status) {{ {shown}puts(""); FILE *file = fopen("output{number}", "wb"); '
            f"fwrite({data}, 1, {size}, file); fclose(file); }}\n"
            f"  {'m_' * is_provided}free({data});"
        )
    given = "".join(f"{size}, " for size in sizes.values())
    body = [
        "m_context context = {0};",
        f"context.threads = {threads};",
        "context.weights_bytes = m_WEIGHTS_BYTES;",
        'context.weights = contents("m.weights", m_WEIGHTS_BYTES);',
        f"context.arena_bytes = m_arena_bytes({given}context.threads);",
        "context.arena = malloc(context.arena_bytes);",
        *before,
        f"int32_t status = m_run(&context, {given}{', '.join(arguments)});",
        "puts(m_error_text(status));",
        *after,
        *(f"free({name});" for name in owned),
    ]
    return '#include "m.h"\n' + FILES + "int main(void) {\n  " + "\n  ".join(body) + "\n}\n"

"""Runs LLVM: from IR text to an object file, or to assembly, which for a GPU is PTX."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from tensmith.concurrency import away_from_signals
from tensmith.target import Target

_GPU_TRIPLE = "nvptx64-nvidia-cuda"
# The first version of PTX that has sm_89 and sm_90. Drivers read it from release 520 on.
_PTX_VERSION = "+ptx78"


def compile_to_object(source: str, target: Target) -> bytes:
    return bytes(
        away_from_signals(lambda: _compile(source, target, llvm.TargetMachine.emit_object))
    )


def compile_to_assembly(source: str, target: Target) -> str:
    return str(
        away_from_signals(lambda: _compile(source, target, llvm.TargetMachine.emit_assembly))
    )


def _compile(source: str, target: Target, emit: Callable[..., Any]) -> Any:
    machine = _target_machine(target)
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.triple = _GPU_TRIPLE if target.gpu else target.llvm_triple
        module.data_layout = str(machine.target_data)
        # Bad IR that is not verified first ends the process.
        module.verify()
        _lean_pipeline(inlining=bool(target.gpu)).run(
            module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions())
        )
        return emit(machine, module)


def _target_machine(target: Target) -> llvm.TargetMachine:
    _initialize()
    if target.gpu:
        gpu = llvm.Target.from_triple(_GPU_TRIPLE)
        return gpu.create_target_machine(target.device.ptx, _PTX_VERSION, opt=2)
    return llvm.Target.from_triple(target.llvm_triple).create_target_machine(
        target.llvm_cpu, target.llvm_features, opt=2, reloc="pic", codemodel="small"
    )


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # This pass splits up small copies, and aborts on one that began as half of a masked access.
    llvm.set_option("tensmith", "--x86-disable-avoid-SFB")


@cache
def _lean_pipeline(*, inlining: bool) -> llvm.ModulePassManager:
    """The loops arrive tiled, vectorised and hoisted, so LLVM has only to put tiles in registers.

    Instruction combining is left out on purpose: it sinks hoisted addresses back into loops.
    There is one to a process, because llvmlite never frees a pass manager.
    """
    passes = llvm.create_new_module_pass_manager()
    if inlining:
        passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    return passes

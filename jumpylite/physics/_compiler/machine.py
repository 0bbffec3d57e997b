"""Machine code for a processor, from LLVM's intermediate language."""

from __future__ import annotations

import concurrent.futures
import ctypes
import sys
from collections.abc import Callable, Sequence

import llvmlite.binding as llvm

from jumpylite._util.checks import usable_cores
from jumpylite.physics._compiler import cache
from jumpylite.physics._compiler.target import Processor, host


def _new_context() -> llvm.ContextRef:
    if llvm.llvm_version_info >= (16,):
        return llvm.create_context()
    # llvmlite 0.44, which Colab has. Its public switch for the type `ptr` would change numba too.
    return llvm.ContextRef(llvm.ffi.lib.LLVMPY_ContextCreate(True))


def _machine(processor: Processor) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The graph is simplified already. LLVM's own passes would only add to the wait.
    return llvm.Target.from_default_triple().create_target_machine(
        cpu=processor.name, features=",".join(processor.features), opt=1, jit=True
    )


def _emit(text: str, processor: Processor) -> bytes:
    """llvmlite's `emit_object` holds one lock, which threads that share no context do not need."""
    lib = llvm.ffi.lib
    # A context also keeps every constant that it has seen.
    with (
        _new_context() as context,
        llvm.parse_assembly(text, context) as module,
        _machine(processor) as machine,
        llvm.ffi.OutputString() as error,
    ):
        module.verify()
        if not (buffer := lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)):
            raise RuntimeError(str(error))
    file = ctypes.string_at(lib.LLVMPY_GetBufferStart(buffer), lib.LLVMPY_GetBufferSize(buffer))
    lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return file


def object_files(texts: Sequence[str], processor: Processor) -> list[bytes]:
    """The machine code of each module, the longest first. They are compiled on all cores."""
    if len(texts) == 1:
        return [_emit(texts[0], processor)]
    with concurrent.futures.ThreadPoolExecutor(usable_cores(), "jumpylite") as pool:
        return list(pool.map(lambda x: _emit(x, processor), sorted(texts, key=len, reverse=True)))


class Code:
    """Object files, linked and ready to run. Their memory is freed with this object."""

    def __init__(self, files: Sequence[bytes], processor: Processor) -> None:
        self._context = _new_context()
        nothing = llvm.parse_assembly("", self._context)
        self._engine = llvm.create_mcjit_compiler(nothing, _machine(processor))
        for file in files:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(file))
        self._engine.finalize_object()

    def address(self, function: str) -> int:
        return self._engine.get_function_address(function)

    def variable(self, name: str) -> int:
        return self._engine.get_global_value_address(name)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # At exit, llvmlite's modules and this one may have been cleared already.
        if hasattr(self, "_engine") and not is_finalizing():
            self._engine.close()  # Before its context.


_lasting: dict[tuple[str, Processor], Code] = {}


def lasting(text: str, processor: Processor | None = None) -> Code:
    """Code that is never freed, so its addresses can be kept. By default it is for this machine.

    `functools.cache` alone would not do: of two threads that fill it at once, one's result is lost.
    """
    processor = processor or host()
    files = cache.kept((text, processor), lambda: object_files([text], processor))
    return _lasting.setdefault((text, processor), Code(files, processor))

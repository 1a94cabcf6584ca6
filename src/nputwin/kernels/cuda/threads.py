"""The code of one GPU thread, and what launching it takes."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from llvmlite import ir

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.jit.compiler import Routine
from nputwin.jit.function import Index
from nputwin.jit.memory import Pointer
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, intrinsic, llvm_type
from nputwin.kernels.family import Address, TiledFunction, Word
from nputwin.kernels.formula import Formula, Place

WARP = 32
_WIDEST_ACCESS = 16
_I32, _I64 = ir.IntType(32), ir.IntType(64)


class Grid(NamedTuple):
    routine: Routine
    blocks: int
    threads: tuple[int, int]


class GridRoutine(Routine, Protocol):
    def configure(self, words: Sequence[int]) -> Grid:
        """The variant and the grid for this tiling data. Every buffer starts on a multiple of 16 bytes."""


def dense_places(formula: Formula, axis: int) -> list[tuple[Address, Place]]:
    loads = [step.place for step in formula.instructions if step.place is not None and not step.operands]
    places = [*loads, *(place for _, place in formula.stores)]
    return [(x.start, x) for x in places if isinstance(x.start, Address) and x.strides[axis] == 1]


def lanes_for(formula: Formula, axis: int, extent: int, words: Sequence[int]) -> int:
    """How many elements a thread can take at once: wide loads must be aligned, and there is no partial strip."""
    places = dense_places(formula, axis)
    lanes = min(8, _WIDEST_ACCESS // max((address.dtype.itemsize for address, _ in places), default=_WIDEST_ACCESS))
    counts = [extent]
    for address, place in places:
        counts.append(words[address.position + 1] // address.dtype.itemsize)
        counts += (words[stride.position] for stride in place.strides if isinstance(stride, Word))
    return 1 if any(count % lanes for count in counts) else lanes


class Thread(TiledFunction):
    """Its one argument is the tiling data, with addresses for buffers, and then the address of the fault record."""

    address_space = 1
    aligns_strips = True

    def __init__(self, target: Target, words: int, most_threads: int) -> None:
        super().__init__(target, [ir.ArrayType(_I64, words + 1)], ir.VoidType())
        self.ir.calling_convention = "ptx_kernel"
        # Asking for 1,024 threads on each processor holds a thread to 64 registers, so that blocks overlap.
        set.update(
            self.ir.attributes, [f'"nvvm.maxntid"="{most_threads}"', f'"nvvm.minctasm"="{1024 // most_threads}"']
        )
        self._fault_record = Word(words)

    def read(self, word: Word) -> Vector:
        return Vector(self.builder, self.builder.extract_value(self.ir.args[0], word.position), dtypes.int64)

    def pointer(self, address: Address) -> Pointer:
        return Pointer.at(
            self, self.read(Word(address.position)) + self.read(Word(address.position + 1)), address.dtype
        )

    def fail(self, fault: Word, found: Vector) -> None:
        """Record the first fault and end this thread. Later steps still run, but they check their indices too."""
        record = Pointer.at(self, self.read(self._fault_record), dtypes.int64)
        with self.when(record.compare_and_swap(0, self.read(fault), "monotonic")):
            (record + 1).store(found.to(dtypes.int64))
        self.finish()

    def finish(self, result: Index = 0) -> None:
        self.builder.ret_void()

    def register(self, name: str) -> Vector:
        """A special register, such as `tid.x`."""
        value = intrinsic(self.builder, f"nvvm.read.ptx.sreg.{name}", [], _I32)
        return Vector(self.builder, value, dtypes.uint32).to(dtypes.int64)

    def barrier(self) -> None:
        intrinsic(self.builder, "nvvm.barrier0", [], ir.VoidType())

    def prefetch(self, pointer: Pointer) -> None:
        """Into the second-level cache. LLVM's own intrinsic is only for the newest GPUs, though all have this."""
        self.builder.asm(
            ir.FunctionType(ir.VoidType(), [_I64]), "prefetch.global.L2 [$0];", "l", [pointer.address.ir], True
        )

    def shared(self, dtype: DType, length: int) -> Pointer:
        """An array that the block's threads share."""
        type_ = ir.ArrayType(llvm_type(dtypes.unsigned_like(dtype)), length)
        array = ir.GlobalVariable(self.module, type_, self.module.get_unique_name("shared"), addrspace=3)
        array.linkage, array.initializer, array.type = "internal", type_(ir.Undefined), ir.PointerType(addrspace=3)
        return Pointer(self, array, dtype)

    def from_partner(self, x: Vector, distance: int) -> Vector:
        """x as it is in the thread of this warp whose number differs in the bit `distance`."""

        def swap(part: Vector) -> Vector:
            arguments = (_I32(-1), part.to(dtypes.uint32).ir, _I32(distance), _I32(WARP - 1))
            return part.like(intrinsic(self.builder, "nvvm.shfl.sync.bfly.i32", [], _I32, *arguments), dtypes.uint32)

        if x.dtype is dtypes.bool_:
            return swap(x).differs(0)
        bits = x.bitcast(dtypes.unsigned_like(x.dtype))
        low = swap(bits).to(bits.dtype)
        return (low | (swap(bits >> 32).to(bits.dtype) << 32) if x.dtype.bits == 64 else low).bitcast(x.dtype)

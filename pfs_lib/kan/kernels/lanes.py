"""A float32 SIMD vector for numba. LLVM maps it onto whatever registers the processor has.

Memory is an array or the address of float32 values. Offsets count elements, and nothing is bounds-checked.
Scalars broadcast in arithmetic.
"""

import operator
from collections.abc import Callable
from itertools import product
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

INT, FLOAT = ir.IntType(32), ir.FloatType()
_features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
WIDTH = 16 if "+avx512f" in _features else 8  # floats in a register; on ARM, in two


class Lanes(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Lanes({width})")


register_model(Lanes)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, ir.VectorType(ir.FloatType(), kind.width))
)


class Emitter:
    """Writes the LLVM instructions of one operation on vectors of a given width."""

    def __init__(self, builder: Any, width: int) -> None:
        self.builder, self.width = builder, width
        self.floats, self.ints = ir.VectorType(ir.FloatType(), width), ir.VectorType(INT, width)

    def splat(self, scalar: Any) -> Any:
        first = self.builder.insert_element(ir.VectorType(scalar.type, self.width)(None), scalar, INT(0))
        return self.builder.shuffle_vector(first, first, self.ints(None))

    def call(self, name: str, returns: Any, *args: Any) -> Any:
        kind = ir.FunctionType(returns, [arg.type for arg in args])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}"), args)

    def math(self, name: str, *args: Any) -> Any:
        return self.call(f"{name}.v{self.width}f32", self.floats, *args)

    def element(self, memory: Any, offset: Any, kind: Any = FLOAT) -> Any:
        is_address = isinstance(memory.type, ir.IntType)
        pointer = (self.builder.inttoptr if is_address else self.builder.bitcast)(memory, kind.as_pointer())
        return self.builder.gep(pointer, [offset])

    def address(self, memory: Any, offset: Any, vector: Any = None) -> Any:
        return self.builder.bitcast(self.element(memory, offset), (vector or self.floats).as_pointer())

    def first(self, count: Any) -> Any:
        count = self.splat(self.builder.trunc(count, INT))
        return self.builder.icmp_signed("<", self.ints(list(range(self.width))), count)

    def whole_or_part(self, count: Any) -> Any:
        """Two branches, since masked loads and stores are slow on most processors without AVX-512."""
        return self.builder.if_else(self.builder.icmp_signed(">=", count, count.type(self.width)))


def _operation(returns: Any, emit: Callable[..., Any], *kinds: Any, broadcast: bool = False) -> Any:
    """Signature and code of an intrinsic. `emit` gets an Emitter, then the arguments, arrays as data pointers."""
    width = max((kind.width for kind in (returns, *kinds) if isinstance(kind, Lanes)), default=1)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emitter, values = Emitter(builder, width), []
        for kind, value in zip(kinds, args, strict=True):
            if isinstance(kind, types.Array):
                value = context.make_array(kind)(context, builder, value).data
            elif broadcast and not isinstance(kind, Lanes):
                value = emitter.splat(context.cast(builder, value, kind, types.float32))
            values.append(value)
        result = emit(emitter, *values)
        return context.get_dummy_value() if returns is types.none else result

    return (Lanes(width) if returns is Lanes else returns)(*kinds), generate


def _elementwise(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: _operation(Lanes, emit, a, b, broadcast=True))


def _define_operator(symbol: Any, instruction: str) -> None:
    """Written straight into the caller: with `overload`, each use would be compiled as a function of its own."""
    type_callable(symbol)(lambda _: lambda a, b: next((kind for kind in (a, b) if isinstance(kind, Lanes)), None))

    def emit(e: Emitter, a: Any, b: Any) -> Any:
        return getattr(e.builder, instruction)(a, b, flags=["contract"])

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _operation(Lanes, emit, *signature.args, broadcast=True)[1](context, builder, signature, args)

    for kinds in (Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes):
        lower_builtin(symbol, *kinds)(generate)


for _symbol, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _symbol), _instruction)

# Both give b where a is NaN, so a clamped value is always safe as an index.
at_least = _elementwise(lambda e, a, b: e.builder.select(e.builder.fcmp_ordered(">", a, b), a, b))
at_most = _elementwise(lambda e, a, b: e.builder.select(e.builder.fcmp_ordered("<", a, b), a, b))
above = _elementwise(lambda e, a, b: e.builder.uitofp(e.builder.fcmp_ordered(">", a, b), e.floats))
copysign = _elementwise(lambda e, a, b: e.math("copysign", a, b))
floor = intrinsic(lambda _, v: _operation(v, lambda e, v: e.math("floor", v), v))


def zeros_of(width: int) -> Any:
    """A function that gives `width` zeros, from which other vectors take their type."""
    return intrinsic(lambda _: _operation(Lanes(width), lambda e: e.floats(None)))


@intrinsic
def power_of_two(_: Any, exponent: Any) -> Any:
    def emit(e: Emitter, exponent: Any) -> Any:
        biased = e.builder.add(e.builder.fptosi(exponent, e.ints), e.splat(INT(127)))
        return e.builder.bitcast(e.builder.shl(biased, e.splat(INT(23))), e.floats)

    return _operation(exponent, emit, exponent)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def emit(e: Emitter, vector: Any) -> Any:
        result = e.call(f"vector.reduce.fadd.v{e.width}f32", ir.FloatType(), ir.FloatType()(-0.0), vector)
        result.fastmath.add("reassoc")
        return result

    return _operation(types.float32, emit, vector)


@intrinsic
def equal(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def emit(e: Emitter, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return e.builder.select(e.builder.fcmp_ordered("==", a, b), then, otherwise)

    return _operation(Lanes, emit, a, b, then, otherwise, broadcast=True)


@intrinsic
def add_products(_: Any, sums: Any, lefts: Any, rights: Any) -> Any:
    """Tuples: `sums` plus the product of each left, a vector or a number, with each right, in that order."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        e, (before, left, right) = Emitter(builder, sums.dtype.width), (cgutils.unpack_tuple(builder, a) for a in args)
        left = left if isinstance(lefts.dtype, Lanes) else map(e.splat, left)
        after = [e.math("fmuladd", *pair, each) for pair, each in zip(product(left, right), before, strict=True)]
        return context.make_tuple(builder, sums, after)

    return sums(sums, lefts, rights), generate


@intrinsic
def least(_: Any, a: Any, b: Any) -> Any:
    """`min` of two integers, with nothing to compile."""
    return _operation(types.intp, lambda e, a, b: e.call("smin.i64", a.type, a, b), types.intp, types.intp)


@intrinsic
def first_lanes(_: Any, vector: Any, count: Any) -> Any:
    """Zeros in place of the others."""
    return _operation(
        vector, lambda e, v, count: e.builder.select(e.first(count), v, e.floats(None)), vector, types.intp
    )


@intrinsic
def largest(_: Any, vector: Any, count: Any, other: Any) -> Any:
    """Of the first `count` lanes and `other`. None may be negative: their bits are ordered as integers. NaN wins."""

    def emit(e: Emitter, vector: Any, count: Any, other: Any) -> Any:
        vector = e.builder.select(e.first(count), vector, e.floats(None))
        bits = e.call(f"vector.reduce.umax.v{e.width}i32", INT, e.builder.bitcast(vector, e.ints))
        return e.builder.bitcast(e.call("umax.i32", INT, bits, e.builder.bitcast(other, INT)), FLOAT)

    return _operation(types.float32, emit, vector, types.intp, types.float32)


@intrinsic
def item(_: Any, array: Any, offset: Any) -> Any:
    return _operation(types.float32, lambda e, data, at: e.builder.load(e.element(data, at)), array, types.intp)


@intrinsic
def index(_: Any, array: Any, offset: Any) -> Any:
    return _operation(types.int32, lambda e, data, at: e.builder.load(e.element(data, at, INT)), array, types.intp)


@intrinsic
def put(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(e: Emitter, data: Any, at: Any, value: Any) -> None:
        e.builder.store(value, e.element(data, at))

    return _operation(types.none, emit, array, types.intp, types.float32)


@intrinsic
def clear(_: Any, array: Any, offset: Any, count: Any) -> Any:
    def emit(e: Emitter, data: Any, at: Any, count: Any) -> None:
        cgutils.memset(e.builder, e.element(data, at), e.builder.mul(count, count.type(4)), 0)

    return _operation(types.none, emit, array, types.intp, types.intp)


@intrinsic
def cycled(_: Any, array: Any, offset: Any, count: Any, like: Any) -> Any:
    """`count` values, repeated until they fill the vector."""

    def emit(e: Emitter, data: Any, at: Any, count: Any, _: Any) -> Any:
        result = cgutils.alloca_once(e.builder, e.floats)
        with e.whole_or_part(count) as (whole, part):
            with whole:
                e.builder.store(e.builder.load(e.address(data, at), align=4), result)
            with part, cgutils.for_range(e.builder, count.type(e.width)) as lane:
                value = e.builder.load(e.element(data, e.builder.add(at, e.builder.urem(lane.index, count))))
                e.builder.store(value, e.element(result, lane.index))
        return e.builder.load(result)

    return _operation(like, emit, array, types.intp, types.intp, like)


@intrinsic
def load(_: Any, array: Any, offset: Any, like: Any) -> Any:
    return _operation(
        like, lambda e, data, at, _: e.builder.load(e.address(data, at), align=4), array, types.intp, like
    )


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(e: Emitter, data: Any, at: Any, vector: Any) -> None:
        e.builder.store(vector, e.address(data, at), align=4)

    return _operation(types.none, emit, array, types.intp, vector)


@intrinsic
def store_indices(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """As int32, for `index` to read."""

    def emit(e: Emitter, data: Any, at: Any, vector: Any) -> None:
        e.builder.store(e.builder.fptosi(vector, e.ints), e.address(data, at, e.ints), align=4)

    return _operation(types.none, emit, array, types.intp, vector)


@intrinsic
def load_first(_: Any, array: Any, offset: Any, count: Any, rest: Any) -> Any:
    """Reads only the first `count` lanes; the others come from `rest`."""

    def emit(e: Emitter, data: Any, at: Any, count: Any, rest: Any) -> Any:
        address, result = e.address(data, at), cgutils.alloca_once(e.builder, e.floats)
        with e.whole_or_part(count) as (whole, part):
            with whole:
                e.builder.store(e.builder.load(address, align=4), result)
            with part:
                masked = e.call(f"masked.load.v{e.width}f32.p0", e.floats, address, INT(4), e.first(count), rest)
                e.builder.store(masked, result)
        return e.builder.load(result)

    return _operation(rest, emit, array, types.intp, types.intp, rest)


@intrinsic
def store_first(_: Any, array: Any, offset: Any, count: Any, vector: Any) -> Any:
    def emit(e: Emitter, data: Any, at: Any, count: Any, vector: Any) -> None:
        address = e.address(data, at)
        with e.whole_or_part(count) as (whole, part):
            with whole:
                e.builder.store(vector, address, align=4)
            with part:
                e.call(f"masked.store.v{e.width}f32.p0", ir.VoidType(), vector, address, INT(4), e.first(count))

    return _operation(types.none, emit, array, types.intp, types.intp, vector)

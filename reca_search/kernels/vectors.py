"""A vector of 16 floats for Numba kernels, so that their speed does not hang on auto-vectorising.

LLVM maps it to whatever the CPU has: one AVX-512 register, two of AVX2, four of NEON. Vectors take
`+`, `-`, `*` and `/` with each other and with numbers. Arrays are flat, contiguous and float32.

Numba's cache watches only a kernel's own file: after a change here, delete its `.nbi` files.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

# Numba's stubs do not know that a caller leaves out an intrinsic's first argument.
intrinsic: Any = extending.intrinsic

LANES = 16
WHOLE_REGISTERS = binding.get_host_cpu_features().get("avx512f", False)  # one for a vector
_INT = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(_INT, LANES)
_MASKED = f"llvm.masked.{{}}.v{LANES}f32.p0"


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


VECTOR = _VectorType()


def _repeat(builder: Any, value: Any) -> Any:
    empty = ir.VectorType(value.type, LANES)(ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, value, _INT(0)), empty, _INTS(None))


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Numbers become vectors."""
    return [
        value
        if kind == VECTOR
        else _repeat(builder, context.cast(builder, value, kind, types.float32))
        for kind, value in zip(signature.args, values, strict=True)
    ]


def _lanewise(emit: Callable[..., Any]) -> Any:
    """The code generator for `emit(builder, *vectors)`."""
    return lambda context, builder, signature, values: emit(
        builder, *_operands(context, builder, signature, values)
    )


def _define_operator(functions: tuple[Any, Any], instruction: str) -> None:
    # `contract` lets a product and a sum become one instruction, and changes nothing else.
    generate = _lanewise(lambda b, x, y: getattr(b, instruction)(x, y, flags=["contract"]))
    for function in functions:
        type_callable(function)(lambda _: lambda x, y: VECTOR if VECTOR in (x, y) else None)
        for pair in ((VECTOR, VECTOR), (VECTOR, types.Number), (types.Number, VECTOR)):
            lower_builtin(function, *pair)(generate)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")
_define_operator((operator.truediv, operator.itruediv), "fdiv")


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """`number` in every lane."""
    return VECTOR(number), _lanewise(lambda builder, vector: vector)


@intrinsic
def where_above(_: Any, x: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    """`then` where x > limit or x is NaN, so that a NaN is passed on and not hidden."""
    return VECTOR(x, limit, then, otherwise), _lanewise(
        lambda b, x, limit, then, other: b.select(b.fcmp_unordered(">", x, limit), then, other)
    )


@intrinsic
def times_power_of_two(_: Any, x: Any, power: Any) -> Any:
    """x · 2ⁿ, where the low bits of the float `power` hold the whole number n."""

    def emit(b: Any, x: Any, power: Any) -> Any:
        exponent = b.shl(b.bitcast(power, _INTS), _INTS([23] * LANES))
        return b.bitcast(b.add(b.bitcast(x, _INTS), exponent), _FLOATS)

    return VECTOR(x, power), _lanewise(emit)


def _shuffle(lanes: list[int]) -> Any:
    @intrinsic
    def shuffle(_: Any, x: Any, y: Any) -> Any:
        return VECTOR(x, y), _lanewise(lambda b, x, y: b.shuffle_vector(x, y, _INTS(lanes)))

    return shuffle


# The two halves of (x₀, y₀, x₁, y₁, ...), and their inverses.
zip_low = _shuffle([i // 2 + i % 2 * LANES for i in range(LANES)])
zip_high = _shuffle([i // 2 + i % 2 * LANES for i in range(LANES, 2 * LANES)])
evens = _shuffle([*range(0, 2 * LANES, 2)])
odds = _shuffle([*range(1, 2 * LANES, 2)])


@intrinsic(prefer_literal=True)
def scratch(_: Any, size: Any) -> Any:
    """Room on the stack for a constant number of floats, to `load` from and `store` to."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        room = cgutils.alloca_once(builder, _FLOATS, size.literal_value // LANES)
        return builder.bitcast(room, ir.FloatType().as_pointer())

    return types.CPointer(types.float32)(size), generate


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = values[0]
    if isinstance(signature.args[0], types.Array):
        data = context.make_array(signature.args[0])(context, builder, data).data
    return builder.gep(data, [values[1]])


def _vector_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.bitcast(_address(context, builder, signature, values), _FLOATS.as_pointer())


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """array[start : start + LANES], unchecked."""
    return VECTOR(array, types.intp), lambda context, builder, signature, values: builder.load(
        _vector_address(context, builder, signature, values), align=4
    )


@intrinsic
def load_one(_: Any, array: Any, index: Any) -> Any:
    """array[index] in every lane, unchecked."""
    return VECTOR(array, types.intp), lambda context, builder, signature, values: _repeat(
        builder, builder.load(_address(context, builder, signature, values))
    )


@intrinsic
def store(_: Any, array: Any, start: Any, vector: Any) -> Any:
    """array[start : start + LANES] = vector, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _vector_address(context, builder, signature, values), align=4)

    return types.void(array, types.intp, VECTOR), generate


@intrinsic
def prefetch(_: Any, array: Any, start: Any) -> Any:
    """Start bringing a vector into cache. It may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(3), _INT(1))

    return types.void(array, types.intp), generate


def _mask(builder: Any, count: Any) -> Any:
    counts = _repeat(builder, builder.trunc(count, _INT))
    return builder.icmp_signed("<", _INTS([*range(LANES)]), counts)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def load_some(_: Any, array: Any, start: Any, count: Any) -> Any:
    """As `load`, but the lanes from `count` on are not read, and are zero."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, mask = (
            _vector_address(context, builder, signature, values),
            _mask(builder, values[2]),
        )
        return _call(
            builder, _MASKED.format("load"), _FLOATS, address, _INT(4), mask, _FLOATS(None)
        )

    return VECTOR(array, types.intp, types.intp), generate


@intrinsic
def store_some(_: Any, array: Any, start: Any, count: Any, vector: Any) -> Any:
    """As `store`, but the lanes from `count` on are not written. Slow on some CPUs."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, mask = (
            _vector_address(context, builder, signature, values),
            _mask(builder, values[2]),
        )
        _call(builder, _MASKED.format("store"), ir.VoidType(), values[3], address, _INT(4), mask)

    return types.void(array, types.intp, types.intp, VECTOR), generate

# mypy: disable-error-code="no-untyped-call, untyped-decorator, attr-defined, misc"
"""A SIMD vector of `LANES` float32 values for numba. A mask is an integer with one bit per lane.

LLVM lowers the vector to the instructions that the CPU supports. The same loops run at half the speed when they are
left to the auto-vectorizer.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, register_model

from graphrec.scoring.kernels.float32 import LANES

intrinsic: Any = extending.intrinsic  # numba supplies the first argument, the typing context
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_LLVM_INT32 = ir.IntType(32)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"Lanes{LANES}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, value_type: Any) -> None:
        super().__init__(manager, value_type, _LLVM_VECTOR)


_VECTOR = _VectorType()


def _emit_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _LLVM_VECTOR.as_pointer()), [arguments[1]], source_etype=_LLVM_VECTOR)


@intrinsic
def load_vector(_: Any, array: Any, row: Any) -> Any:
    """Load row `row` of `array`, which is contiguous and is treated as having `LANES` columns."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, arguments), align=4, typ=_LLVM_VECTOR)

    return _VECTOR(array, types.intp), emit_code


@intrinsic
def store_vector(_: Any, array: Any, row: Any, value: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _emit_address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, _VECTOR), emit_code


@intrinsic
def prefetch_vector(_: Any, array: Any, row: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_emit_address(context, builder, signature, arguments), ir.IntType(8).as_pointer())
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _LLVM_INT32, _LLVM_INT32, _LLVM_INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], function_type)
        builder.call(function, [address, *map(_LLVM_INT32, (0, 3, 1))])  # read, all cache levels, data cache

    return types.void(array, types.intp), emit_code


def _define_operation(signature: Any, emit_value: Callable[..., Any]) -> Any:
    def emit_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return emit_value(builder, *arguments)

    if len(signature.args) == 1:
        return intrinsic(lambda _, a: (signature, emit_code))
    return intrinsic(lambda _, a, b: (signature, emit_code))


def _emit_broadcast(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_LLVM_VECTOR(ir.Undefined), value, _LLVM_INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_LLVM_INT32, LANES)(None))


def _define_comparison(operator: str) -> Any:
    def emit_value(builder: Any, a: Any, b: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered(operator, a, b), ir.IntType(LANES)), ir.IntType(64))

    return _define_operation(types.int64(_VECTOR, _VECTOR), emit_value)


def _emit_mask_to_vector(builder: Any, mask: Any) -> Any:
    bits = builder.bitcast(builder.trunc(mask, ir.IntType(LANES)), ir.VectorType(ir.IntType(1), LANES))
    return builder.uitofp(bits, _LLVM_VECTOR)


_BINARY = _VECTOR(_VECTOR, _VECTOR)
broadcast = _define_operation(_VECTOR(types.float32), _emit_broadcast)
add_vectors = _define_operation(_BINARY, lambda builder, a, b: builder.fadd(a, b))
scale_vector = _define_operation(
    _VECTOR(_VECTOR, types.float32), lambda builder, a, factor: builder.fmul(a, _emit_broadcast(builder, factor))
)
multiply_vectors = _define_operation(_BINARY, lambda builder, a, b: builder.fmul(a, b))
max_vectors = _define_operation(_BINARY, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
get_lane = _define_operation(
    types.float32(_VECTOR, types.intp), lambda builder, a, lane: builder.extract_element(a, lane)
)
mask_at_least = _define_comparison(">=")
mask_not_equal = _define_comparison("!=")
mask_to_vector = _define_operation(_VECTOR(types.int64), _emit_mask_to_vector)
find_first_lane = _define_operation(
    types.int64(types.int64), lambda builder, mask: builder.cttz(mask, ir.IntType(1)(1))
)

"""Building blocks for kernels written in LLVM's portable vector types, which lower to AVX-512, AVX2 or NEON."""

from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils

from paraph.shared.records.base import Array

_CACHE_LINE_BYTES = 64


def get_register_bytes() -> int:
    """Return the vector width of numba's target processor. A narrower one than 32 bytes uses two registers."""
    cpu_features = numba.config.CPU_FEATURES
    if cpu_features is None:
        cpu_features = binding.get_host_cpu_features().flatten()
    return 64 if "+avx512f" in cpu_features else 32


def allocate_aligned(shape: tuple[int, ...], dtype: type) -> Array:
    """Return an array of zeros that starts on a cache line, so that no vector straddles two lines."""
    size_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.zeros(size_bytes + _CACHE_LINE_BYTES, np.uint8)
    offset = -buffer.ctypes.data % _CACHE_LINE_BYTES
    return buffer[offset : offset + size_bytes].view(dtype).reshape(shape)


def unpack_arrays(context: Any, builder: Any, signature: Any, arguments: Any, count: int) -> list[Any]:
    """Return an intrinsic's first `count` arguments as array structures, which have `data` and `shape`."""
    return [
        context.make_array(signature.args[index])(context, builder, arguments[index])
        for index in range(count)
    ]


def emit_multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Emit `a * b + c`, as a fused instruction where the processor has one."""
    bits = 32 if isinstance(a.type.element, ir.FloatType) else 64
    name = f"llvm.fmuladd.v{a.type.count}f{bits}"
    function_type = ir.FunctionType(a.type, [a.type] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), [a, b, c])


def emit_pair_dot_products(builder: Any, a: Any, b: Any) -> Any:
    """Emit the lane-wise dot product of two vectors whose int32 lanes each hold two int16 (x86's `pmaddwd`)."""
    lane_count, int32 = a.type.count, ir.IntType(32)
    narrow_type = ir.VectorType(ir.IntType(16), 2 * lane_count)
    wide_type = ir.VectorType(int32, 2 * lane_count)
    products = builder.mul(
        *(builder.sext(builder.bitcast(operand, narrow_type), wide_type) for operand in (a, b))
    )
    even, odd = (ir.VectorType(int32, lane_count)(list(range(start, 2 * lane_count, 2))) for start in (0, 1))
    return builder.add(*(builder.shuffle_vector(products, products, lanes) for lanes in (even, odd)))


def emit_broadcast(builder: Any, value: Any, vector_type: Any) -> Any:
    """Emit a vector of `vector_type` that holds the scalar `value` in every lane."""
    first_lane = builder.insert_element(vector_type(ir.Undefined), value, ir.IntType(32)(0))
    zero_indices = ir.VectorType(ir.IntType(32), vector_type.count)(None)
    return builder.shuffle_vector(first_lane, first_lane, zero_indices)

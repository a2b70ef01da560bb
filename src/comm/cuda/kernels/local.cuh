/* Kernels that work on one rank's memory, and wait for no peer. */
#pragma once

#include "formats.cuh"

/* Stores `vector_at(offset)` at each of this thread's offsets. */
template <class Source> INLINE void fill(char *out, uint64_t bytes, Source vector_at) {
  uint64_t stride = uint64_t(gridDim.x) * blockDim.x * VECTOR_BYTES;
#pragma unroll 1
  for (uint64_t at = uint64_t(grid_thread()) * VECTOR_BYTES; at < bytes; at += stride)
    General::store(out + at, bytes - at, vector_at(at));
}

INLINE void run_local_reduce(const local_reduce_t &call) {
  fill(call.out, call.bytes, [&](uint64_t at) {
    return reduce_list(reinterpret_cast<const Vector *>(call.inputs + at),
                       call.stride / VECTOR_BYTES, call.count, call.arithmetic);
  });
}

/* Replaces each element by `change` of it. */
template <class Stored, class Change> INLINE Vector changed(Vector vector, Change change) {
  Stored stored[sizeof vector / sizeof(Stored)];
  memcpy(stored, &vector, sizeof vector);
  UNROLLED
  for (Stored &element : stored)
    element = Stored(change(element));
  memcpy(&vector, stored, sizeof vector);
  return vector;
}

INLINE double real_of(Word bits, int number) {
  switch (number) {
  case NUMBER_FLOAT16: return __half2float(__ushort_as_half(uint16_t(bits)));
  case NUMBER_BFLOAT16: return __uint_as_float(uint32_t(bits) << 16);
  case NUMBER_FLOAT32: return __uint_as_float(uint32_t(bits));
  case NUMBER_FLOAT64: return __longlong_as_double(bits);
  default: return from_float8(float8_format(number), uint32_t(bits));
  }
}

INLINE void run_scaling(const scaling_t &call) {
  Word bits = call.factor_on_gpu ? load_ragged(call.factor_on_gpu, call.factor_bytes) : call.factor;
  double wide = real_of(bits, call.factor_number);
  float single = float(wide);
  float8_format_t format = float8_format(call.number);
  auto integer = [&](Word x) { return x * bits; };
  auto real = [&](float x) { return times(x, single); };
  fill(call.out, call.bytes, [&](uint64_t at) {
    Vector in = General::load<Vector>(call.in + at, call.bytes - at);
    switch (call.number) {
    case NUMBER_INT8:
    case NUMBER_UINT8: return changed<uint8_t>(in, integer);
    case NUMBER_INT16:
    case NUMBER_UINT16: return changed<uint16_t>(in, integer);
    case NUMBER_INT32:
    case NUMBER_UINT32: return changed<uint32_t>(in, integer);
    case NUMBER_INT64:
    case NUMBER_UINT64: return changed<uint64_t>(in, integer);
    case NUMBER_FLOAT16: return changed<__half>(in, real);
    case NUMBER_BFLOAT16: return changed<__nv_bfloat16>(in, real);
    case NUMBER_FLOAT32: return changed<float>(in, real);
    case NUMBER_FLOAT64: return changed<double>(in, [&](double x) { return times(x, wide); });
    default:
      return changed<uint8_t>(
          in, [&](uint8_t x) { return to_float8(format, real(from_float8(format, x))); });
    }
  });
}

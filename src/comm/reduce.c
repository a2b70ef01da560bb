/* The build names the table with -DCPU_LOOPS. */
#include "comm/reduce.h"

#include "base/common.h"
#include "base/fp_mode.h"
#include "base/wait.h"
#include "comm/norm_loop.h"
#include "comm/vectors.h"

#define SAME(x) (x)

enum { AHEAD_BYTES = 1024 };

/* Asks for a later line of each, for writing. Reading a peer's line first and then writing it would
 * cross between the cores twice. It stops at the end, since the peer may be using what follows. */
INLINE void claim_ahead(const char *slot, const char *to, size_t at, size_t bytes) {
  if (at % CACHE_LINE == 0 && at + AHEAD_BYTES < bytes) {
    __builtin_prefetch(slot + at + AHEAD_BYTES, 1);
    __builtin_prefetch(to + at + AHEAD_BYTES, 1);
  }
}

/* Integers of `size` bytes. Their average always fits, so the sum is taken where it cannot wrap. */
INLINE void average_integers(char *out, const char *const *inputs, int count, size_t bytes,
                             size_t size, bool is_signed) {
  unsigned spare_bits = 8 * (unsigned)(sizeof(uint64_t) - size);
  for (size_t at = 0; at < bytes; at += size) {
    __int128 total = 0;
    for (int i = 0; i < count; i++) {
      uint64_t bits = 0;
      memcpy(&bits, inputs[i] + at, size);
      total += is_signed ? (__int128)((int64_t)(bits << spare_bits) >> spare_bits) : bits;
    }
    uint64_t mean = total == (int64_t)total ? (uint64_t)((int64_t)total / count)
                                            : (uint64_t)(total / count); /* which is slower */
    memcpy(out + at, &mean, size);
  }
}

#define IS_INTEGER(type) _Generic((type)0, float: false, double: false, default: true)
#define IS_SIGNED(type) ((type)(-1) < 1)

/* `stored` is the type in memory and `wide` the one combined in; `wrapping` is `wide` without a
 * sign, for integers. The comparison with itself is true for NaN. */
#define DEFINE_REDUCE(name, stored, wide, wrapping, lane, widen, narrow)                           \
  INLINE wide name##_load(const char *from, size_t bytes) {                                        \
    stored x;                                                                                      \
    u8_t part = bytes < sizeof x ? load_part(from, bytes) : (u8_t){0};                             \
    memcpy(&x, bytes < sizeof x ? (const char *)&part : from, sizeof x);                           \
    return widen(x);                                                                               \
  }                                                                                                \
  INLINE void name##_vector(char *out, const char *const *inputs, int count, size_t at,            \
                            size_t bytes, galop_reduction_t reduction) {                           \
    wide a = name##_load(inputs[0] + at, bytes);                                                   \
    for (int i = 1; i < count; i++) {                                                              \
      wide b = name##_load(inputs[i] + at, bytes), also_b = b;                                     \
      if (reduction == GALOP_MIN)                                                                  \
        a = SELECT((b < a) | (b != also_b), b, a);                                                 \
      else if (reduction == GALOP_MAX)                                                             \
        a = SELECT((b > a) | (b != also_b), b, a);                                                 \
      else if (reduction == GALOP_PROD)                                                            \
        a = (wide)((wrapping)a * (wrapping)b);                                                     \
      else                                                                                         \
        a = (wide)((wrapping)a + (wrapping)b);                                                     \
    }                                                                                              \
    for (size_t i = 0; reduction == GALOP_AVG && !IS_INTEGER(lane) && i < WIDTH / sizeof(lane);    \
         i++)                                                                                      \
      a[i] /= (lane)count;                                                                         \
    stored x = narrow(a);                                                                          \
    u8_t part = {0};                                                                               \
    memcpy(bytes < sizeof x ? (char *)&part : out + at, &x, sizeof x);                             \
    if (bytes < sizeof x)                                                                          \
      store_part(out + at, part, bytes);                                                           \
  }                                                                                                \
  INLINE void name##_loop(char *out, const char *const *inputs, int count, size_t bytes,           \
                          galop_reduction_t reduction) {                                           \
    size_t at = 0;                                                                                 \
    for (; at + sizeof(stored) <= bytes; at += sizeof(stored))                                     \
      name##_vector(out, inputs, count, at, sizeof(stored), reduction);                            \
    if (at < bytes)                                                                                \
      name##_vector(out, inputs, count, at, bytes % sizeof(stored), reduction);                    \
  }                                                                                                \
  static void name(char *out, const char *const *inputs, int count, size_t bytes,                  \
                   galop_reduction_t reduction) {                                                  \
    fp_mode_t mode = fp_mode_enter();                                                              \
    if (reduction == GALOP_SUM && count == 2)                                                      \
      name##_loop(out, (const char *[]){inputs[0], inputs[1]}, 2, bytes, GALOP_SUM);               \
    else if (reduction == GALOP_AVG && IS_INTEGER(lane))                                           \
      average_integers(out, inputs, count, bytes, sizeof(lane), IS_SIGNED(lane));                  \
    else if (reduction == GALOP_SUM)                                                               \
      name##_loop(out, inputs, count, bytes, GALOP_SUM);                                           \
    else                                                                                           \
      name##_loop(out, inputs, count, bytes, reduction);                                           \
    fp_mode_leave(mode);                                                                           \
  }                                                                                                \
  static void name##_in_slot(char *slot, char *to, const char *own, size_t bytes) {                \
    fp_mode_t mode = fp_mode_enter();                                                              \
    const char *pair[] = {own, slot};                                                              \
    size_t at = 0;                                                                                 \
    for (; at + sizeof(stored) <= bytes; at += sizeof(stored)) {                                   \
      claim_ahead(slot, to, at, bytes);                                                            \
      __builtin_prefetch(own + MIN(at + AHEAD_BYTES, bytes));                                      \
      name##_vector(slot, pair, 2, at, sizeof(stored), GALOP_SUM);                                 \
      memcpy(to + at, slot + at, sizeof(stored));                                                  \
    }                                                                                              \
    name(slot + at, (const char *[]){own + at, slot + at}, 2, bytes - at, GALOP_SUM);              \
    memcpy(to + at, slot + at, bytes - at);                                                        \
    fp_mode_leave(mode);                                                                           \
  }

DEFINE_REDUCE(reduce_int8, i8_t, i8_t, u8_t, int8_t, SAME, SAME)
DEFINE_REDUCE(reduce_int16, i16_t, i16_t, u16_t, int16_t, SAME, SAME)
DEFINE_REDUCE(reduce_int32, i32_t, i32_t, u32_t, int32_t, SAME, SAME)
DEFINE_REDUCE(reduce_int64, i64_t, i64_t, u64_t, int64_t, SAME, SAME)
DEFINE_REDUCE(reduce_uint8, u8_t, u8_t, u8_t, uint8_t, SAME, SAME)
DEFINE_REDUCE(reduce_uint16, u16_t, u16_t, u16_t, uint16_t, SAME, SAME)
DEFINE_REDUCE(reduce_uint32, u32_t, u32_t, u32_t, uint32_t, SAME, SAME)
DEFINE_REDUCE(reduce_uint64, u64_t, u64_t, u64_t, uint64_t, SAME, SAME)
DEFINE_REDUCE(reduce_float16, halves_t, f32_t, f32_t, float, from_float16, to_float16)
DEFINE_REDUCE(reduce_float32, f32_t, f32_t, f32_t, float, SAME, SAME)
DEFINE_REDUCE(reduce_float64, f64_t, f64_t, f64_t, double, SAME, SAME)
DEFINE_REDUCE(reduce_bfloat16, halves_t, f32_t, f32_t, float, from_bfloat16, to_bfloat16)

#if defined(__x86_64__)
static void copy_past_cache(char *to, const char *from, size_t bytes) {
  size_t at = -(uintptr_t)to % 64;
  if (at > bytes)
    at = bytes;
  memcpy(to, from, at);
  for (; at + WIDTH <= bytes; at += WIDTH) {
#if WIDTH == 64
    _mm512_stream_si512((void *)(to + at), _mm512_loadu_si512(from + at));
#elif WIDTH == 32
    _mm256_stream_si256((void *)(to + at), _mm256_loadu_si256((const void *)(from + at)));
#else
    _mm_stream_si128((void *)(to + at), _mm_loadu_si128((const void *)(from + at)));
#endif
  }
  memcpy(to + at, from + at, bytes - at);
  _mm_sfence();
}
#else
static void copy_past_cache(char *to, const char *from, size_t bytes) {
  memcpy(to, from, bytes);
}
#endif

static void copy_from_slot(char *to, const char *slot, size_t bytes) {
  size_t at = 0;
  for (; at + WIDTH <= bytes; at += WIDTH) {
    u8_t x;
    claim_ahead(slot, to, at, bytes);
    memcpy(&x, slot + at, WIDTH);
    memcpy(to + at, &x, WIDTH);
  }
  memcpy(to + at, slot + at, bytes - at);
}

#define FOR_EACH_NUMBER(suffix)                                                                    \
  {                                                                                                \
      reduce_int8##suffix,    reduce_int16##suffix,   reduce_int32##suffix,                        \
      reduce_int64##suffix,   reduce_uint8##suffix,   reduce_uint16##suffix,                       \
      reduce_uint32##suffix,  reduce_uint64##suffix,  reduce_float16##suffix,                      \
      reduce_float32##suffix, reduce_float64##suffix, reduce_bfloat16##suffix}

const cpu_loops_t CPU_LOOPS = {
    .reduce = FOR_EACH_NUMBER(),
    .sum_in_slot = FOR_EACH_NUMBER(_in_slot),
    .norm = norm_loop,
    .copy_from_slot = copy_from_slot,
    .copy_past_cache = copy_past_cache,
};

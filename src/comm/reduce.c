/* The build names the table with -DCPU_LOOPS. */
#include "comm/reduce.h"

#include "base/common.h"
#include "base/fp_mode.h"
#include "base/wait.h"
#include "comm/float8.h"
#include "comm/norm_loop.h"
#include "comm/vectors.h"

#define SAME(x) (x)

enum { AHEAD_BYTES = 1024 };

/* Asking for later lines stops at the end, since a peer may be using what follows. */
INLINE bool looks_ahead(size_t at, size_t bytes) {
  return at % CACHE_LINE == 0 && at + AHEAD_BYTES < bytes;
}

/* For writing: to read a peer's line and then write it would cross between the cores twice. */
INLINE void claim_ahead(const char *line) {
  __builtin_prefetch(line + AHEAD_BYTES, 1);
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

/* And, or and xor. Bools become 0 or 1 first, and their other reductions are among these. */
INLINE void reduce_bits(char *out, const char *const *inputs, int count, size_t bytes,
                        galop_reduction_t reduction, bool as_bools) {
  bool needs_all = reduction == GALOP_AND || reduction == GALOP_PROD || reduction == GALOP_MIN;
  for (size_t at = 0; at < bytes; at += WIDTH) {
    u8_t total = needs_all ? ~(u8_t){0} : (u8_t){0};
    for (int i = 0; i < count; i++) {
      u8_t next = load_up_to(inputs[i] + at, bytes - at);
      next = as_bools ? (u8_t)(next != 0) & 1 : next;
      total = needs_all ? total & next : reduction == GALOP_XOR ? total ^ next : total | next;
    }
    store_up_to(out + at, total, bytes - at);
  }
}

static void reduce_bitwise(char *out, const char *const *inputs, int count, size_t bytes,
                           galop_reduction_t reduction) {
  reduce_bits(out, inputs, count, bytes, reduction, false);
}

static void reduce_bool(char *out, const char *const *inputs, int count, size_t bytes,
                        galop_reduction_t reduction) {
  reduce_bits(out, inputs, count, bytes, reduction, true);
}

INLINE void ask_ahead(char *const *outputs, const char *const *inputs, int count, size_t at,
                      size_t bytes) {
  for (int i = 0; looks_ahead(at, bytes) && i < count; i++) {
    claim_ahead(outputs[i] + at);
    if (inputs[i] != outputs[i])
      __builtin_prefetch(inputs[i] + at + AHEAD_BYTES);
  }
}

/* Sums whole vectors of bfloat16 into one output, or `in_slots` into all, and says how far it got.
 * Taking the even and the odd elements apart needs no shuffle, as widening them in order does. */
INLINE size_t sum_bfloat16_pairs(char *const *outputs, const char *const *inputs, int count,
                                 size_t bytes, bool in_slots) {
  size_t at = 0;
  for (u32_t x; at + WIDTH <= bytes; at += WIDTH) {
    if (in_slots)
      ask_ahead(outputs, inputs, count, at, bytes);
    memcpy(&x, inputs[0] + at, WIDTH);
    f32_t even = (f32_t)(x << 16), odd = (f32_t)(x & 0xffff0000);
    for (int i = 1; i < count; i++) {
      memcpy(&x, inputs[i] + at, WIDTH);
      even += (f32_t)(x << 16);
      odd += (f32_t)(x & 0xffff0000);
    }
    x = round_to_bfloat16(even) >> 16 | (round_to_bfloat16(odd) & 0xffff0000);
    for (int i = 0; i < (in_slots ? count : 1); i++)
      memcpy(outputs[i] + at, &x, WIDTH);
  }
  return at;
}

#define NO_SHORTCUT(...) 0
#define IS_INTEGER(type) _Generic((type)0, float: false, double: false, default: true)
#define IS_SIGNED(type) ((type)(-1) < 1)

/* `stored` is the type in memory and `wide` the one combined in; `wrapping` is `wide` without a
 * sign, for integers. `shortcut` may do the start of a sum. The comparison with itself is true for
 * NaN. */
#define DEFINE_REDUCE(name, stored, wide, wrapping, lane, widen, narrow, shortcut)                 \
  INLINE wide name##_load(const char *from, size_t bytes) {                                        \
    stored x;                                                                                      \
    u8_t part = bytes < sizeof x ? load_part(from, bytes) : (u8_t){0};                             \
    memcpy(&x, bytes < sizeof x ? (const char *)&part : from, sizeof x);                           \
    return widen(x);                                                                               \
  }                                                                                                \
  INLINE void name##_store(char *to, wide a, size_t bytes) {                                       \
    stored x = narrow(a);                                                                          \
    u8_t part = {0};                                                                               \
    memcpy(bytes < sizeof x ? (char *)&part : to, &x, sizeof x);                                   \
    if (bytes < sizeof x)                                                                          \
      store_part(to, part, bytes);                                                                 \
  }                                                                                                \
  INLINE wide name##_fold(wide a, const char *const *inputs, int count, size_t at, size_t bytes,   \
                          galop_reduction_t reduction) {                                           \
    for (int i = 0; i < count; i++) {                                                              \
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
    return a;                                                                                      \
  }                                                                                                \
  INLINE void name##_finish(char *to, wide a, int count, size_t bytes,                             \
                            galop_reduction_t reduction) {                                         \
    for (size_t i = 0; reduction == GALOP_AVG && !IS_INTEGER(lane) && i < WIDTH / sizeof(lane);    \
         i++)                                                                                      \
      a[i] /= (lane)count;                                                                         \
    name##_store(to, a, bytes);                                                                    \
  }                                                                                                \
  INLINE void name##_vector(char *out, const char *const *inputs, int count, size_t at,            \
                            size_t bytes, galop_reduction_t reduction) {                           \
    wide a = name##_load(inputs[0] + at, bytes);                                                   \
    a = name##_fold(a, inputs + 1, count - 1, at, bytes, reduction);                               \
    name##_finish(out + at, a, count, bytes, reduction);                                           \
  }                                                                                                \
  INLINE void name##_carry_vector(const carry_t *c, size_t at, size_t bytes) {                     \
    const size_t widening = WIDTH / sizeof(stored);                                                \
    int first = !c->before;                                                                        \
    wide a = first ? name##_load(c->inputs[0] + at, bytes)                                         \
                   : (wide)load_up_to(c->before + at * widening, bytes * widening);                \
    a = name##_fold(a, c->inputs + first, c->count - first, at, bytes, c->reduction);              \
    if (c->total)                                                                                  \
      name##_finish(c->out + at, a, c->total, bytes, c->reduction);                                \
    else                                                                                           \
      store_up_to(c->out + at * widening, (u8_t)a, bytes * widening);                              \
  }                                                                                                \
  static void name##_carry(const carry_t *given) {                                                 \
    const carry_t c = *given; /* which the stores could otherwise change */                        \
    fp_mode_t mode = fp_mode_enter();                                                              \
    size_t at = 0;                                                                                 \
    for (; at + sizeof(stored) <= c.bytes; at += sizeof(stored))                                   \
      name##_carry_vector(&c, at, sizeof(stored));                                                 \
    if (at < c.bytes)                                                                              \
      name##_carry_vector(&c, at, c.bytes % sizeof(stored));                                       \
    fp_mode_leave(mode);                                                                           \
  }                                                                                                \
  INLINE void name##_loop(char *out, const char *const *inputs, int count, size_t bytes,           \
                          galop_reduction_t reduction) {                                           \
    size_t at = shortcut(&out, inputs, count, reduction == GALOP_SUM ? bytes : 0, false);          \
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
    else if (reduction >= GALOP_AND && IS_INTEGER(lane))                                           \
      reduce_bitwise(out, inputs, count, bytes, reduction);                                        \
    else if (reduction == GALOP_AVG && IS_INTEGER(lane))                                           \
      average_integers(out, inputs, count, bytes, sizeof(lane), IS_SIGNED(lane));                  \
    else if (reduction == GALOP_SUM)                                                               \
      name##_loop(out, inputs, count, bytes, GALOP_SUM);                                           \
    else                                                                                           \
      name##_loop(out, inputs, count, bytes, reduction);                                           \
    fp_mode_leave(mode);                                                                           \
  }                                                                                                \
  INLINE void name##_sum_vector(char *const *outputs, const char *const *inputs, int count,        \
                                size_t at, size_t bytes) {                                         \
    wide a = name##_fold(name##_load(inputs[0] + at, bytes), inputs + 1, count - 1, at, bytes,     \
                         GALOP_SUM);                                                               \
    for (int i = 0; i < count; i++)                                                                \
      name##_store(outputs[i] + at, a, bytes);                                                     \
  }                                                                                                \
  INLINE void name##_sum_loop(char *const *outputs, const char *const *inputs, int count,          \
                              size_t bytes) {                                                      \
    size_t at = shortcut(outputs, inputs, count, bytes, true);                                     \
    for (; at + sizeof(stored) <= bytes; at += sizeof(stored)) {                                   \
      ask_ahead(outputs, inputs, count, at, bytes);                                                \
      name##_sum_vector(outputs, inputs, count, at, sizeof(stored));                               \
    }                                                                                              \
  }                                                                                                \
  static void name##_in_slots(char *const *outputs, const char *const *inputs, int count,          \
                              size_t bytes) {                                                      \
    size_t rest = bytes % sizeof(stored);                                                          \
    fp_mode_t mode = fp_mode_enter();                                                              \
    if (count == 2)                                                                                \
      name##_sum_loop((char *[]){outputs[0], outputs[1]}, (const char *[]){inputs[0], inputs[1]},  \
                      2, bytes);                                                                   \
    else                                                                                           \
      name##_sum_loop(outputs, inputs, count, bytes);                                              \
    if (rest)                                                                                      \
      name##_sum_vector(outputs, inputs, count, bytes - rest, rest);                               \
    fp_mode_leave(mode);                                                                           \
  }                                                                                                \
  static void name##_scale(char *out, const char *in, size_t bytes, const void *factor) {          \
    lane by;                                                                                       \
    memcpy(&by, factor, sizeof by);                                                                \
    wrapping factors = (wrapping)(by - (wide){0}); /* a sum would lose the sign of a zero */       \
    for (size_t at = 0; at < bytes; at += sizeof(stored))                                          \
      name##_store(out + at, (wide)((wrapping)name##_load(in + at, bytes - at) * factors),         \
                   bytes - at);                                                                    \
  }

DEFINE_REDUCE(reduce_int8, i8_t, i8_t, u8_t, int8_t, SAME, SAME, NO_SHORTCUT)
DEFINE_REDUCE(reduce_int16, i16_t, i16_t, u16_t, int16_t, SAME, SAME, NO_SHORTCUT)
DEFINE_REDUCE(reduce_int32, i32_t, i32_t, u32_t, int32_t, SAME, SAME, NO_SHORTCUT)
DEFINE_REDUCE(reduce_int64, i64_t, i64_t, u64_t, int64_t, SAME, SAME, NO_SHORTCUT)
DEFINE_REDUCE(reduce_uint8, u8_t, u8_t, u8_t, uint8_t, SAME, SAME, NO_SHORTCUT)
DEFINE_REDUCE(reduce_uint16, u16_t, u16_t, u16_t, uint16_t, SAME, SAME, NO_SHORTCUT)
DEFINE_REDUCE(reduce_uint32, u32_t, u32_t, u32_t, uint32_t, SAME, SAME, NO_SHORTCUT)
DEFINE_REDUCE(reduce_uint64, u64_t, u64_t, u64_t, uint64_t, SAME, SAME, NO_SHORTCUT)
DEFINE_REDUCE(reduce_float16, halves_t, f32_t, f32_t, float, from_float16, to_float16, NO_SHORTCUT)
DEFINE_REDUCE(reduce_float32, f32_t, f32_t, f32_t, float, SAME, SAME, NO_SHORTCUT)
DEFINE_REDUCE(reduce_float64, f64_t, f64_t, f64_t, double, SAME, SAME, NO_SHORTCUT)
DEFINE_REDUCE(reduce_bfloat16, halves_t, f32_t, f32_t, float, from_bfloat16, to_bfloat16,
              sum_bfloat16_pairs)

/* As pairs of floats, but for the product. The partial products are stored first, since GCC's
 * vectorizer would otherwise fuse them into the sums, whatever -ffp-contract says. */
#define DEFINE_COMPLEX(name, part, reduce_parts)                                                   \
  static void name(char *out, const char *const *inputs, int count, size_t bytes,                  \
                   galop_reduction_t reduction) {                                                  \
    if (reduction != GALOP_PROD) {                                                                 \
      reduce_parts(out, inputs, count, bytes, reduction);                                          \
      return;                                                                                      \
    }                                                                                              \
    fp_mode_t mode = fp_mode_enter();                                                              \
    part a[2], b[2];                                                                               \
    for (size_t at = 0; at < bytes; at += sizeof a) {                                              \
      memcpy(a, inputs[0] + at, sizeof a);                                                         \
      for (int i = 1; i < count; i++) {                                                            \
        memcpy(b, inputs[i] + at, sizeof b);                                                       \
        volatile part terms[] = {a[0] * b[0], a[1] * b[1], a[0] * b[1], a[1] * b[0]};              \
        a[0] = terms[0] - terms[1];                                                                \
        a[1] = terms[2] + terms[3];                                                                \
      }                                                                                            \
      memcpy(out + at, a, sizeof a);                                                               \
    }                                                                                              \
    fp_mode_leave(mode);                                                                           \
  }

DEFINE_COMPLEX(reduce_complex64, float, reduce_float32)
DEFINE_COMPLEX(reduce_complex128, double, reduce_float64)

/* The float8 types go through float32's loops, a block at a time. */
enum { BLOCK = 2 * WIDTH };

static void widen_block(float *restrict to, const char *from, size_t count,
                        float8_format_t format) {
  uint8_t codes[BLOCK] = {0};
  memcpy(codes, from, MIN(count, BLOCK));
  for (int i = 0; i < BLOCK; i++)
    to[i] = from_float8(format, codes[i]);
}

static void narrow_block(char *to, const float *from, size_t count, float8_format_t format) {
  uint8_t codes[BLOCK];
  for (int i = 0; i < BLOCK; i++)
    codes[i] = (uint8_t)to_float8(format, from[i]);
  memcpy(to, codes, MIN(count, BLOCK));
}

static void reduce_float8(char *out, const char *const *inputs, int count, size_t bytes,
                          galop_reduction_t reduction, float8_format_t format) {
  fp_mode_t mode = fp_mode_enter();
  float total[BLOCK], next[BLOCK];
  for (size_t at = 0; at < bytes; at += BLOCK) {
    widen_block(total, inputs[0] + at, bytes - at, format);
    for (int i = 1; i < count; i++) {
      widen_block(next, inputs[i] + at, bytes - at, format);
      reduce_float32((char *)total, (const char *[]){(char *)total, (char *)next}, 2, sizeof total,
                     reduction == GALOP_AVG ? GALOP_SUM : reduction);
    }
    for (int i = 0; reduction == GALOP_AVG && i < BLOCK; i++)
      total[i] /= (float)count;
    narrow_block(out + at, total, bytes - at, format);
  }
  fp_mode_leave(mode);
}

#define DEFINE_FLOAT8(name, number)                                                                \
  static void name(char *out, const char *const *inputs, int count, size_t bytes,                  \
                   galop_reduction_t reduction) {                                                  \
    reduce_float8(out, inputs, count, bytes, reduction, float8_format(number));                    \
  }

DEFINE_FLOAT8(reduce_e4m3fn, NUMBER_E4M3FN)
DEFINE_FLOAT8(reduce_e4m3fnuz, NUMBER_E4M3FNUZ)
DEFINE_FLOAT8(reduce_e5m2, NUMBER_E5M2)
DEFINE_FLOAT8(reduce_e5m2fnuz, NUMBER_E5M2FNUZ)

/* The types with vector loops of their own, which come first in number_t. */
#define FOR_EACH_VECTOR_TYPE(suffix)                                                               \
  reduce_int8##suffix, reduce_int16##suffix, reduce_int32##suffix, reduce_int64##suffix,           \
      reduce_uint8##suffix, reduce_uint16##suffix, reduce_uint32##suffix, reduce_uint64##suffix,   \
      reduce_float16##suffix, reduce_float32##suffix, reduce_float64##suffix,                      \
      reduce_bfloat16##suffix

static double real_of(const char *bits, int number) {
  switch (number) {
  case NUMBER_FLOAT16: return reduce_float16_load(bits, 2)[0];
  case NUMBER_BFLOAT16: return reduce_bfloat16_load(bits, 2)[0];
  case NUMBER_FLOAT32: return reduce_float32_load(bits, 4)[0];
  case NUMBER_FLOAT64: return reduce_float64_load(bits, 8)[0];
  default: return from_float8(float8_format(number), (uint8_t)*bits);
  }
}

static void scale_float8(const scaling_t *s, float factor) {
  float values[BLOCK];
  for (size_t at = 0; at < s->bytes; at += BLOCK) {
    widen_block(values, s->in + at, s->bytes - at, float8_format(s->number));
    for (int i = 0; i < BLOCK; i++)
      values[i] *= factor;
    narrow_block(s->out + at, values, s->bytes - at, float8_format(s->number));
  }
}

static void scale(const scaling_t *s) {
  static void (*const loops[])(char *, const char *, size_t,
                               const void *) = {FOR_EACH_VECTOR_TYPE(_scale)};
  fp_mode_t mode = fp_mode_enter();
  if (s->number <= NUMBER_UINT64) {
    loops[s->number](s->out, s->in, s->bytes, &s->factor);
  } else {
    double wide = real_of((const char *)&s->factor, s->factor_number);
    float single = (float)wide;
    if (s->number >= NUMBER_E4M3FN)
      scale_float8(s, single);
    else
      loops[s->number](s->out, s->in, s->bytes,
                       s->number == NUMBER_FLOAT64 ? (void *)&wide : &single);
  }
  fp_mode_leave(mode);
}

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

INLINE void copy_claiming(char *to, const char *from, size_t bytes, bool claims_source) {
  size_t at = 0;
  for (; at + WIDTH <= bytes; at += WIDTH) {
    u8_t x;
    if (looks_ahead(at, bytes)) {
      if (claims_source)
        claim_ahead(from + at);
      claim_ahead(to + at);
    }
    memcpy(&x, from + at, WIDTH);
    memcpy(to + at, &x, WIDTH);
  }
  memcpy(to + at, from + at, bytes - at);
}

static void copy_to_slot(char *slot, const char *from, size_t bytes) {
  copy_claiming(slot, from, bytes, false);
}

static void copy_from_slot(char *to, const char *slot, size_t bytes) {
  copy_claiming(to, slot, bytes, true);
}

const cpu_loops_t CPU_LOOPS = {
    .reduce = {FOR_EACH_VECTOR_TYPE(), reduce_e4m3fn, reduce_e4m3fnuz, reduce_e5m2, reduce_e5m2fnuz,
               reduce_complex64, reduce_complex128, reduce_bool},
    .sum_in_slots = {FOR_EACH_VECTOR_TYPE(_in_slots), [NUMBER_COMPLEX64] = reduce_float32_in_slots,
                     reduce_float64_in_slots},
    .carry = {FOR_EACH_VECTOR_TYPE(_carry)},
    .scale = scale,
    .norm = norm_loop,
    .copy_to_slot = copy_to_slot,
    .copy_from_slot = copy_from_slot,
    .copy_past_cache = copy_past_cache,
};

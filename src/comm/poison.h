/* What fills the output of a GPU collective that was queued and then abandoned. */
#ifndef GALOP_COMM_POISON_H
#define GALOP_COMM_POISON_H

#include <galop/tensor.h>

/* Eight bytes of NaNs, or of the integer farthest from zero. */
static inline uint64_t poison_of(DLDataType dtype) {
  bool is_sign_bit = dtype.code == kDLInt || dtype.code == GALOP_CODE_FLOAT8_E4M3FNUZ ||
                     dtype.code == GALOP_CODE_FLOAT8_E5M2FNUZ;
  switch (is_sign_bit ? dtype.bits : 0) {
  case 8: return UINT64_C(0x8080808080808080);
  case 16: return UINT64_C(0x8000800080008000);
  case 32: return UINT64_C(0x8000000080000000);
  case 64: return UINT64_C(0x8000000000000000);
  default: return UINT64_MAX;
  }
}

#endif

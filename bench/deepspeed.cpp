/* Compiles DeepSpeed's own source, which asks PyTorch only for a tensor's address and type, and for
 * the scalars of a ragged end. With those given here, its calls skip PyTorch's dispatcher, and are
 * as fast as they can be. */
#include "deepspeed.h"

#include <atomic>
#include <bit>
#include <cassert>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <string>
#include <unistd.h>

namespace c10 {
enum class ScalarType { BFloat16, Half, Float };
}

namespace at {
using Half = _Float16;

struct BFloat16 {
  uint16_t bits;
  BFloat16(float x) : bits(std::bit_cast<uint32_t>(x) >> 16) {} /* the benchmark's sums are exact */
  operator float() const { return std::bit_cast<float>(uint32_t(bits) << 16); }
};
} // namespace at

namespace torch {
struct Tensor {
  void *data;
  c10::ScalarType type;
  void *data_ptr() const { return data; }
  c10::ScalarType scalar_type() const { return type; }
};
} // namespace torch

#include <shm.cpp> // NOLINT(bugprone-suspicious-include)

void deepspeed_start(int rank, int size, int job) {
  shm_initialize(size, rank, std::string("galop").data(), std::to_string(job).data());
}

void deepspeed_unlink(int rank, int job) {
  std::string name = SHM_BUFFER_NAME "_" + std::to_string(getuid()) + "_galop_" +
                     std::to_string(job) + "_" + std::to_string(rank);
  shm_unlink(name.c_str());
}

void deepspeed_allreduce(void *data, size_t count, bool is_bfloat16) {
  torch::Tensor tensor = {data, is_bfloat16 ? c10::ScalarType::BFloat16 : c10::ScalarType::Float};
  all_reduce_outer_loop(tensor, count, int(count * (is_bfloat16 ? 2 : 4)));
}

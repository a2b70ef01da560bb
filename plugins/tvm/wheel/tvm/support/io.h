// TVM's wheel lacks this header, which its tvm/runtime/tensor.h includes. This declares just enough
// for that one to compile. Code that saves or loads a Tensor through a stream needs TVM's own.
#ifndef GALOP_TVM_WHEEL_IO_H
#define GALOP_TVM_WHEEL_IO_H

#include <cstddef>

namespace tvm::support {

class Stream {
public:
  template <typename... Args> size_t Read(Args &&...);
  template <typename... Args> bool ReadArray(Args &&...);
  template <typename... Args> size_t Write(Args &&...);
  template <typename... Args> void WriteArray(Args &&...);
};

} // namespace tvm::support

#endif

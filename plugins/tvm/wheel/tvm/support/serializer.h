// The wheel lacks this one too, and its headers need only this of it.
#include <tvm/ffi/endian.h>

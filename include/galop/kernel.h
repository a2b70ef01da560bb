/* CUDA modules and their kernels.
 *
 * A kernel is loaded on a GPU by its first launch there, or by a preload. Loading a module, and
 * unloading it at its last release, wait for that GPU's running kernels, with no deadline. */
#ifndef GALOP_KERNEL_H
#define GALOP_KERNEL_H

#include <galop/device.h>
#include <galop/module.h>

typedef struct galop_kernel galop_kernel_t;

/* Copies a PTX, cubin or fatbin image. This needs no GPU. */
GALOP_API galop_status_t galop_cuda_module_create(const void *image, size_t bytes,
                                                  galop_module_t **out);

/* Copies CUDA C++. NVRTC compiles it for each kind of GPU when it is first loaded on one. */
GALOP_API galop_status_t galop_cuda_module_from_source(const char *source, galop_module_t **out);

/* Compiles a module's source now, with no GPU, to a new module with the same table: a cubin for an
 * `arch` such as "sm_90", PTX for one such as "compute_80". `flags` are NVRTC's, and end with NULL;
 * the list itself may be NULL. */
GALOP_API galop_status_t galop_cuda_module_compile(galop_module_t *module, const char *arch,
                                                   const char *const *flags, galop_module_t **out);

/* Lends the CUDA C++ that the module came from, or else its PTX. */
GALOP_API galop_status_t galop_cuda_module_source(galop_module_t *module, const char **out);

/* Writes the code to `path`, or the source if that ends in .cu, and the table beside it, with the
 * extension replaced by .tvm_meta.json. galop_module_load reads both. */
GALOP_API galop_status_t galop_cuda_module_save(galop_module_t *module, const char *path);

/* A module with its table of signatures, from the bytes that TVM keeps for a module of its kind
 * "cuda". They are copied. */
GALOP_API galop_status_t galop_cuda_module_deserialize(const void *data, size_t bytes,
                                                       galop_module_t **out);

/* The inverse, as a bytes value. */
GALOP_API galop_status_t galop_cuda_module_serialize(galop_module_t *module, galop_value_t *out);

/* Adds a kernel's signature to the table. Each list is separated by commas or spaces:
 *
 *   galop_cuda_module_declare(module, "scale", "handle, float32, int32", "blockIdx.x, threadIdx.x")
 *
 * Types are handle, tensormap, structN for N bytes, bool, float32, float64 and the integer dtypes.
 * Tags are TVM's. The sizes are checked against the code. Declaring a name again succeeds only if
 * the signature is the same. */
GALOP_API galop_status_t galop_cuda_module_declare(galop_module_t *module, const char *name,
                                                   const char *types, const char *tags);

/* A kernel of a CUDA module. The name is checked when the kernel is first loaded on a GPU. */
GALOP_API galop_status_t galop_module_kernel(galop_module_t *module, const char *name,
                                             galop_kernel_t **out);

/* Loads the kernel on a GPU now. */
GALOP_API galop_status_t galop_kernel_preload(galop_kernel_t *kernel, DLDevice device);

/* The same for all kernels of the module. */
GALOP_API galop_status_t galop_cuda_module_preload(galop_module_t *module, DLDevice device);

/* Hears of CUDA modules that define `symbol`, as CUmodule handles with their GPU's context current.
 * The functions run under a lock, and may not load or release modules. `symbol` is not copied. */
typedef struct galop_module_hook {
  size_t struct_size;
  const char *symbol;
  galop_status_t (*loaded)(void *context, void *module); /* before its first launch */
  void (*unloading)(void *context, void *module);
  void *context;
} galop_module_hook_t;

/* Replaces the process's one hook with a copy of this; NULL removes it. The new hook hears at once
 * of modules that are already loaded, and the old one hears of them as unloading. The NVSHMEM
 * plug-in sets its own while it runs. */
GALOP_API galop_status_t galop_module_hook_set(const galop_module_hook_t *hook);

enum {
  GALOP_LAUNCH_COOPERATIVE = 1,    /* all blocks run at once, so they may wait for each other */
  GALOP_LAUNCH_DEPENDENT = 2,      /* may start before the stream's previous kernel has ended */
  GALOP_LAUNCH_REQUIRED_BLOCK = 4, /* the kernel has __block_size__; `grid` still counts blocks */
};

typedef struct galop_launch {
  size_t struct_size;
  uint32_t grid[3];              /* an extent of 0 means 1 */
  uint32_t block[3];             /* likewise */
  uint32_t shared_bytes;         /* dynamic; the kernel's limit is raised as needed */
  uint32_t flags;                /* GALOP_LAUNCH_... */
  uint32_t cluster[3];           /* in blocks; all 0 for no clusters */
  uint32_t preferred_cluster[3]; /* a multiple of `cluster`, used where the GPU can; or all 0 */
} galop_launch_t;

/* Queues the kernel on the stream's GPU. `parameters` points to each argument in turn; they are
 * copied, and not checked. */
GALOP_API galop_status_t galop_kernel_launch(galop_kernel_t *kernel, const galop_launch_t *launch,
                                             void **parameters, galop_stream_t *stream);

/* The same with packed arguments, checked against the kernel's signature: its own, then an int for
 * each tag that has a value. A warm call takes no lock and allocates nothing. */
GALOP_API galop_status_t galop_kernel_call(galop_kernel_t *kernel, const galop_value_t *args,
                                           int32_t count, galop_stream_t *stream);

/* Lends the stream for one call. It runs on the calling thread. */
typedef galop_status_t galop_stream_source_t(void *context, galop_stream_t **out);

/* A kernel of the table as a function that does galop_kernel_call, or TVM's global-barrier reset,
 * "__tvm_prepare_global_barrier". Any other name is GALOP_ERR_NOT_FOUND. This needs no GPU. With no
 * `source`, calls use the current worker's stream. */
GALOP_API galop_status_t galop_cuda_module_function(galop_module_t *module, const char *name,
                                                    galop_stream_source_t *source, void *context,
                                                    galop_function_t **out);

/* The address of a device global on a GPU, where the module is loaded if need be. Fails unless
 * its size is `bytes`. Valid while the module lives. */
GALOP_API galop_status_t galop_cuda_module_global(galop_module_t *module, const char *name,
                                                  size_t bytes, DLDevice device, void **out);

#endif

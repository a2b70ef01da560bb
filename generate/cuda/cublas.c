#include "cublas.h"

#include <dlfcn.h>

/* The values of cuBLAS's enums, so that building needs none of its headers. */
enum {
  OP_N = 0,
  OP_T = 1,
  R_32F = 0,
  R_16F = 2,
  R_16BF = 14,
  COMPUTE_32F = 68,
  ANY_ALGORITHM = -1
};

struct cublas {
  galop_object_t header;
  void *handle;
  int (*destroy)(void *handle);
  const char *(*status_text)(int status);
  int (*gemm)(void *handle, int op_a, int op_b, int m, int n, int k, const float *alpha,
              const void *a, int a_type, int lda, const void *b, int b_type, int ldb,
              const float *beta, void *c, int c_type, int ldc, int compute_type, int algorithm);
};

static void destroy_cublas(void *self) {
  cublas_t *cublas = self;
  if (cublas->handle)
    cublas->destroy(cublas->handle);
}

static galop_status_t check(const cublas_t *cublas, int status) {
  return status ? GALOP_FAIL(GALOP_ERR_DEVICE, "cuBLAS: %s", cublas->status_text(status))
                : GALOP_OK;
}

/* cuBLAS works in the thread's current context, and Galop leaves that alone. */
static galop_status_t enter_context(galop_stream_t *stream) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context;
  int (*context_of)(void *stream, void **context) = dlsym(driver, "cuStreamGetCtx");
  int (*set_current)(void *context) = dlsym(driver, "cuCtxSetCurrent");
  if (context_of(galop_stream_handle(stream), &context) || set_current(context))
    return GALOP_FAIL(GALOP_ERR_DEVICE, "cannot enter the GPU's context for cuBLAS");
  return GALOP_OK;
}

static galop_status_t start(cublas_t *cublas, galop_stream_t *stream) {
  void *library = dlopen("libcublas.so.13", RTLD_NOW);
  if (!library && !(library = dlopen("libcublas.so.12", RTLD_NOW)))
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                      "prompts on a GPU need cuBLAS 12 or 13: run `pip install nvidia-cublas`, or "
                      "put the CUDA toolkit's libraries on LD_LIBRARY_PATH (%s)",
                      dlerror());
  int (*create)(void **handle) = dlsym(library, "cublasCreate_v2");
  int (*set_stream)(void *handle, void *stream) = dlsym(library, "cublasSetStream_v2");
  cublas->destroy = dlsym(library, "cublasDestroy_v2");
  cublas->status_text = dlsym(library, "cublasGetStatusString");
  cublas->gemm = dlsym(library, "cublasGemmEx");
  GALOP_TRY(enter_context(stream));
  GALOP_TRY(check(cublas, create(&cublas->handle)));
  return check(cublas, set_stream(cublas->handle, galop_stream_handle(stream)));
}

galop_status_t cublas_open(galop_stream_t *stream, cublas_t **out) {
  static const galop_class_t cublas_class = {"cuBLAS", destroy_cublas};
  cublas_t *cublas;
  GALOP_TRY(galop_object_create(&cublas_class, sizeof *cublas, (void **)&cublas));
  galop_status_t status = start(cublas, stream);
  if (status == GALOP_OK)
    *out = cublas;
  else
    galop_release(cublas);
  return status;
}

/* cuBLAS is column-major, so it sees each of these transposed. */
galop_status_t cublas_multiply(cublas_t *cublas, format_t format, const void *in, int count,
                               const void *weights, int outputs, int pitch, bool adds, float *out) {
  int type = format == FLOAT32 ? R_32F : format == FLOAT16 ? R_16F : R_16BF;
  const float one = 1, kept = adds ? 1 : 0;
  if (!outputs)
    return GALOP_OK;
  return check(cublas, cublas->gemm(cublas->handle, OP_T, OP_N, outputs, count, pitch, &one,
                                    weights, type, pitch, in, type, pitch, &kept, out, R_32F,
                                    outputs, COMPUTE_32F, ANY_ALGORITHM));
}

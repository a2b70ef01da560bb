/* A kernel's signature: the types of its parameters, and the tags that say how it is launched. */
#ifndef GALOP_MODULE_SIGNATURE_H
#define GALOP_MODULE_SIGNATURE_H

#include <galop/kernel.h>

#include <string.h>

enum {
  MAX_PARAMETERS = 1024,
  MAX_PARAMETER_BYTES = 32764, /* CUDA's limit for all of a kernel's parameters */
  MAX_NAME_BYTES = 65535,
  MAX_TAGS = 16, /* there are no more, and none may repeat */
  TENSOR_MAP_BYTES = 128,
};

typedef enum passing {
  PASS_HANDLE,
  PASS_INTEGER,
  PASS_FLOAT32,
  PASS_FLOAT64,
  PASS_TENSOR_MAP,
  PASS_STRUCT,
  PASS_NOTHING, /* such as float16, which a device function in TVM's table may take */
} passing_t;

typedef struct parameter {
  passing_t passing;
  uint32_t bytes;
  DLDataType dtype;    /* as TVM's files have it */
  int64_t least, most; /* of an integer */
} parameter_t;

typedef struct tag {
  const char *name;
  uint32_t flag;   /* the GALOP_LAUNCH_ flag that it sets, if it has no value */
  uint32_t offset; /* otherwise, of the field of galop_launch_t that its value goes to */
} tag_t;

typedef struct signature {
  char *name;
  char *recorded_name; /* TVM stores a second one, which is not used and may be empty */
  parameter_t *parameters;
  size_t count, capacity;
  size_t extra_tags; /* how many of them have an entry in TVM's arg_extra_tags */
  const tag_t *tags[MAX_TAGS];
  size_t tag_count;
  /* What the tags come to, so that each launch need not work it out. */
  const tag_t *valued_tags[MAX_TAGS];
  size_t launch_values;
  uint32_t flags;
  bool has_attributes; /* flags or clusters */
} signature_t;

galop_status_t signature_create(galop_bytes_t name, galop_bytes_t recorded_name, signature_t **out);
void signature_destroy(signature_t *signature);

/* The caller destroys `*out` after a failure too. */
galop_status_t signature_copy(const signature_t *signature, signature_t **out);

/* These append, and fail with GALOP_ERR_FORMAT. Extra tags come after the parameters. */
galop_status_t signature_add_dtype(signature_t *signature, DLDataType dtype);
galop_status_t signature_add_type(signature_t *signature, galop_bytes_t name);
galop_status_t signature_add_tag(signature_t *signature, galop_bytes_t name);
galop_status_t signature_add_extra_tag(signature_t *signature, int64_t extra_tag);

bool signature_equal(const signature_t *a, const signature_t *b);

/* Fails if a parameter is one that packed arguments cannot give. */
galop_status_t signature_check_callable(const signature_t *signature);

/* Fails if TVM's formats have no way to say it. */
galop_status_t signature_check_writable(const signature_t *signature);

/* As in parameter_name(parameter).text: "int32", "tensormap" or "struct24". */
typedef struct parameter_name {
  char text[24];
} parameter_name_t;
parameter_name_t parameter_name(const parameter_t *parameter);

/* Text from a file, cut short and with unprintable bytes replaced, for a message. */
typedef struct excerpt {
  char text[128];
} excerpt_t;
excerpt_t excerpt(galop_bytes_t text);

static inline galop_bytes_t bytes_of(const char *text) {
  return (galop_bytes_t){text, strlen(text)};
}

static inline bool bytes_equal(galop_bytes_t text, const char *word) {
  return text.size == strlen(word) && memcmp(text.data, word, text.size) == 0;
}

#endif

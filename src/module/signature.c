#include "module/signature.h"

#include "base/list.h"

#include <galop/tensor.h>

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define HANDLE GALOP_DTYPE(kDLOpaqueHandle, 64)

#define AXIS_TAG(name, field, axis)                                                                \
  {name, 0, offsetof(galop_launch_t, field) + (axis) * sizeof(uint32_t)}
#define AXIS_TAGS(name, field)                                                                     \
  AXIS_TAG(name ".x", field, 0), AXIS_TAG(name ".y", field, 1), AXIS_TAG(name ".z", field, 2)
#define PREFIXED_TAGS(name, flag, offset)                                                          \
  {"tirx." name, flag, offset}, {                                                                  \
    "tir." name, flag, offset                                                                      \
  }

static const tag_t known_tags[] = {
    AXIS_TAGS("blockIdx", grid),
    AXIS_TAGS("threadIdx", block),
    AXIS_TAGS("clusterCtaIdx", cluster),
    AXIS_TAGS("preferredClusterCtaIdx", preferred_cluster),
    PREFIXED_TAGS("use_dyn_shared_memory", 0, offsetof(galop_launch_t, shared_bytes)),
    PREFIXED_TAGS("use_cooperative_launch", GALOP_LAUNCH_COOPERATIVE, 0),
    PREFIXED_TAGS("use_programtic_dependent_launch", GALOP_LAUNCH_DEPENDENT, 0), /* sic */
    PREFIXED_TAGS("use_required_block_dimension", GALOP_LAUNCH_REQUIRED_BLOCK, 0),
};

excerpt_t excerpt(galop_bytes_t text) {
  excerpt_t out = {""};
  size_t size = MIN(text.size, sizeof out.text - sizeof "...");
  for (size_t i = 0; i < size; i++)
    out.text[i] = text.data[i] >= ' ' && text.data[i] <= '~' ? text.data[i] : '?';
  text_append(out.text, sizeof out.text, "%s", size < text.size ? "..." : "");
  return out;
}

static galop_status_t check_name(galop_bytes_t name) {
  if (name.size > MAX_NAME_BYTES)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "its name has %zu bytes, and the limit is %d", name.size,
                      MAX_NAME_BYTES);
  for (size_t i = 0; i < name.size; i++)
    if (name.data[i] <= ' ' || name.data[i] > '~')
      return GALOP_FAIL(GALOP_ERR_FORMAT, "its name has the byte 0x%02x, which no kernel's can",
                        (unsigned char)name.data[i]);
  return GALOP_OK;
}

galop_status_t signature_create(galop_bytes_t name, galop_bytes_t recorded_name,
                                signature_t **out) {
  if (!name.size)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "its name is empty");
  GALOP_TRY(check_name(name));
  GALOP_TRY(check_name(recorded_name));
  signature_t *signature = calloc(1, sizeof *signature + name.size + recorded_name.size + 2);
  if (!signature)
    return FAIL_MEMORY();
  signature->name = memcpy(signature + 1, name.data, name.size);
  signature->recorded_name =
      memcpy(signature->name + name.size + 1, recorded_name.data, recorded_name.size);
  *out = signature;
  return GALOP_OK;
}

void signature_destroy(signature_t *signature) {
  if (signature)
    free(signature->parameters);
  free(signature);
}

static galop_status_t add_parameter(signature_t *signature, parameter_t parameter) {
  if (signature->count == MAX_PARAMETERS)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "it has over %d parameters, the limit", MAX_PARAMETERS);
  TRY_MAKE_ROOM(signature->parameters, signature->count, signature->capacity);
  signature->parameters[signature->count++] = parameter;
  return GALOP_OK;
}

galop_status_t signature_copy(const signature_t *signature, signature_t **out) {
  GALOP_TRY(signature_create(bytes_of(signature->name), bytes_of(signature->recorded_name), out));
  for (size_t i = 0; i < signature->count; i++)
    GALOP_TRY(add_parameter(*out, signature->parameters[i]));
  for (size_t i = 0; i < signature->tag_count; i++)
    GALOP_TRY(signature_add_tag(*out, bytes_of(signature->tags[i]->name)));
  (*out)->extra_tags = signature->extra_tags;
  return GALOP_OK;
}

/* `dtype` is a handle, or one that has a name. */
static parameter_t describe(DLDataType dtype) {
  unsigned bits = dtype.bits;
  parameter_t out = {PASS_INTEGER, bits / 8, dtype, INT64_MIN, INT64_MAX};
  if (dtype.code == kDLOpaqueHandle) {
    out.passing = PASS_HANDLE;
  } else if (dtype.code == kDLFloat && bits >= 32) {
    out.passing = bits == 32 ? PASS_FLOAT32 : PASS_FLOAT64;
  } else if (dtype.code == kDLInt) {
    out.most = INT64_MAX >> (64 - bits);
    out.least = -out.most - 1;
  } else if (dtype.code != kDLUInt && dtype.code != GALOP_CODE_BOOL) {
    out.passing = PASS_NOTHING;
  } else if (bits < 64) { /* the upper half of uint64 arrives as negative ints */
    out.least = 0;
    out.most = dtype.code == kDLUInt ? (INT64_C(1) << bits) - 1 : 1;
  }
  return out;
}

static galop_status_t fail_parameter_type(size_t index, galop_bytes_t name) {
  return GALOP_FAIL(GALOP_ERR_FORMAT,
                    "parameter %zu has the type '%s'; there are handle, tensormap, struct1 to "
                    "struct%d, bool, float32, float64, and int and uint of 8 to 64 bits",
                    index, excerpt(name).text, MAX_PARAMETER_BYTES);
}

galop_status_t signature_add_dtype(signature_t *signature, DLDataType dtype) {
  return signature_add_type(
      signature, bytes_of(galop_dtype_equal(dtype, HANDLE) ? "handle" : galop_dtype_name(dtype)));
}

/* The N of "structN", or 0. */
static uint32_t struct_bytes(const char *name) {
  static const char word[] = "struct";
  if (strncmp(name, word, strlen(word)) != 0)
    return 0;
  const char *digits = name + strlen(word);
  unsigned long bytes = digits[strspn(digits, "0123456789")] ? 0 : strtoul(digits, NULL, 10);
  return bytes <= MAX_PARAMETER_BYTES ? (uint32_t)bytes : 0;
}

galop_status_t signature_add_type(signature_t *signature, galop_bytes_t name) {
  excerpt_t word = excerpt(name);
  DLDataType dtype = HANDLE;
  uint32_t bytes = struct_bytes(word.text);
  if (bytes)
    return add_parameter(signature, (parameter_t){.passing = PASS_STRUCT, .bytes = bytes});
  if (bytes_equal(name, "tensormap"))
    return add_parameter(signature, (parameter_t){PASS_TENSOR_MAP, TENSOR_MAP_BYTES, HANDLE, 0, 0});
  if (!bytes_equal(name, "handle") && galop_dtype_parse(word.text, &dtype) != GALOP_OK)
    return fail_parameter_type(signature->count, name);
  return add_parameter(signature, describe(dtype));
}

static bool same_meaning(const tag_t *a, const tag_t *b) {
  return a->flag == b->flag && a->offset == b->offset;
}

galop_status_t signature_add_tag(signature_t *signature, galop_bytes_t name) {
  const tag_t *tag = NULL;
  for (size_t i = 0; i < LENGTH(known_tags); i++)
    tag = bytes_equal(name, known_tags[i].name) ? &known_tags[i] : tag;
  if (!tag)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "the launch tag '%s' is unknown", excerpt(name).text);
  for (size_t i = 0; i < signature->tag_count; i++) {
    if (same_meaning(signature->tags[i], tag))
      return GALOP_FAIL(GALOP_ERR_FORMAT, "the launch tag '%s' is given twice", tag->name);
    if (signature->tags[i]->offset == offsetof(galop_launch_t, shared_bytes))
      return GALOP_FAIL(GALOP_ERR_FORMAT, "the launch tag '%s' must be the last",
                        signature->tags[i]->name);
  }
  signature->tags[signature->tag_count++] = tag;
  if (!tag->flag)
    signature->valued_tags[signature->launch_values++] = tag;
  signature->flags |= tag->flag;
  signature->has_attributes |= tag->flag || tag->offset > offsetof(galop_launch_t, shared_bytes);
  return GALOP_OK;
}

galop_status_t signature_add_extra_tag(signature_t *signature, int64_t extra_tag) {
  size_t index = signature->extra_tags;
  if (index == signature->count)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "it has more extra tags than its %zu parameters", index);
  parameter_t *parameter = &signature->parameters[index];
  if (extra_tag != 0 && (extra_tag != 1 || !galop_dtype_equal(parameter->dtype, HANDLE)))
    return GALOP_FAIL(GALOP_ERR_FORMAT,
                      "parameter %zu (%s) has the extra tag %" PRId64
                      "; there is only 1, which makes a handle a tensor map",
                      index, parameter_name(parameter).text, extra_tag);
  if (extra_tag) {
    parameter->passing = PASS_TENSOR_MAP;
    parameter->bytes = TENSOR_MAP_BYTES;
  }
  signature->extra_tags++;
  return GALOP_OK;
}

bool signature_equal(const signature_t *a, const signature_t *b) {
  bool equal = a->count == b->count && a->tag_count == b->tag_count;
  for (size_t i = 0; equal && i < a->count; i++)
    equal = a->parameters[i].bytes == b->parameters[i].bytes &&
            galop_dtype_equal(a->parameters[i].dtype, b->parameters[i].dtype);
  for (size_t i = 0; equal && i < a->tag_count; i++)
    equal = same_meaning(a->tags[i], b->tags[i]);
  return equal;
}

galop_status_t signature_check_callable(const signature_t *signature) {
  for (size_t i = 0; i < signature->count; i++)
    if (signature->parameters[i].passing == PASS_NOTHING)
      return fail_parameter_type(i, bytes_of(galop_dtype_name(signature->parameters[i].dtype)));
  return GALOP_OK;
}

galop_status_t signature_check_writable(const signature_t *signature) {
  for (size_t i = 0; i < signature->count; i++)
    if (signature->parameters[i].passing == PASS_STRUCT)
      return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                        "parameter %zu of kernel '%s' is a struct, which TVM's formats cannot hold",
                        i, excerpt(bytes_of(signature->name)).text);
  return GALOP_OK;
}

parameter_name_t parameter_name(const parameter_t *parameter) {
  parameter_name_t name = {"handle"};
  if (parameter->passing == PASS_STRUCT)
    snprintf(name.text, sizeof name.text, "struct%u", parameter->bytes);
  else if (parameter->passing != PASS_HANDLE)
    snprintf(name.text, sizeof name.text, "%s",
             parameter->passing == PASS_TENSOR_MAP ? "tensormap"
                                                   : galop_dtype_name(parameter->dtype));
  return name;
}

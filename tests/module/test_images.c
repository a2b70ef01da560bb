/* What is learnt from PTX, cubins and fatbins with no GPU. */
#include "module/cuda_image.h"
#include "modules.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static galop_status_t try_create(const void *image, size_t bytes) {
  galop_module_t *module = NULL;
  galop_status_t status = galop_cuda_module_create(image, bytes, &module);
  galop_release(module);
  return status;
}

TEST(a_fatbin_entry_is_read_as_the_kind_that_was_checked) {
  struct {
    uint32_t magic;
    uint16_t version, header_bytes;
    uint64_t entries_bytes;
    uint16_t kind, entry_version;
    uint32_t entry_header_bytes;
    uint64_t body_bytes, unused[6];
    char body[64];
  } image = {0xba55ed50, 1,  16, 128, 1,
             0,          64, 64, {0}, "\177ELF .version 8.0 .target sm_90 .entry disguised() {}"};
  galop_module_t *module;
  assert_ok(galop_cuda_module_create(&image, sizeof image, &module));
  assert_names(until_the_end(module), "disguised ");
}

TEST(kernels_are_listed) {
  assert_names(load(KERNELS ".ptx"), "scale through_shared ");
  assert_names(load(KERNELS ".sm_90.cubin"), "scale through_shared ");
  assert_names(load(KERNELS ".fatbin"), "scale through_shared ");
  assert_names(load(FEATURES ".fatbin"), "copy_map echo follow measure meet use_globals ");
  assert_string_equal(galop_module_kind(load(KERNELS ".fatbin")), "fatbin");
}

TEST(architectures_are_listed) {
  const char *cases[][2] = {{KERNELS ".ptx", "compute_75"},
                            {KERNELS ".sm_80.cubin", "sm_80"},
                            {KERNELS ".sm_90.cubin", "sm_90"},
                            {KERNELS ".fatbin", "compute_75"}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    targets_t targets = {""};
    cuda_image_list_targets(read_file(cases[i][0]), &targets);
    assert_string_equal(targets.text, cases[i][1]);
  }
  targets_t several = {""}; /* in whatever order nvcc chose */
  cuda_image_list_targets(read_file(FEATURES ".fatbin"), &several);
  assert_int_equal(strlen(several.text), strlen("compute_75, sm_90, compute_90"));
  assert_true(strstr(several.text, "compute_75") && strstr(several.text, "sm_90") &&
              strstr(several.text, "compute_90"));
}

TEST(ptx_is_read_by_its_syntax) {
  galop_module_t *module =
      module_of_ptx("// .entry in_a_comment() {\r\n" PTX_HEADER ".file 1 \"a \\\" .entry { // b\"\n"
                    "/* } .entry hidden */ .extern .entry elsewhere(.param .u32 x);\n"
                    ".func (.param .b32 r) helper(.param .b32 x) { ret; }\n"
                    ".visible .entry $bare { { ret; } }\n"
                    ".entry\ttight(.param.u64.ptr.global.align 16 p,.param .align 8 .b8 s[24],\n"
                    "  .param .s16 /* .u64, */ b32) .maxntid 64, 1, 1 { ret; }\n"
                    ".entry opaque(.param .texref t) { ret; }");
  assert_names(module, "$bare opaque tight ");
  assert_fails(galop_cuda_module_declare(module, "tight", "", ""), GALOP_ERR_ARGUMENT,
               "the code takes 3, with these bytes: 8, 24, 2");
  assert_fails(galop_cuda_module_declare(module, "$bare", "int32", ""), GALOP_ERR_ARGUMENT,
               "the code takes 0");
  assert_ok(galop_cuda_module_declare(module, "opaque", "int64", ""));
}

TEST(signatures_are_checked_against_every_kind_of_image) {
  const char *paths[] = {KERNELS ".ptx", KERNELS ".sm_80.cubin", KERNELS ".sm_90.cubin",
                         KERNELS ".fatbin"};
  for (size_t i = 0; i < COUNT_OF(paths); i++) {
    galop_module_t *module = load(paths[i]);
    assert_fails(galop_cuda_module_declare(module, "scale", "handle float32", ""),
                 GALOP_ERR_ARGUMENT, "has 2 parameters, but the code takes 3");
    assert_fails(galop_cuda_module_declare(module, "scale", "handle float64 int32", ""),
                 GALOP_ERR_ARGUMENT, "parameter 1 is float64, but the code takes 4 bytes");
    assert_fails(galop_cuda_module_declare(module, "scal", "", ""), GALOP_ERR_NOT_FOUND,
                 "has no kernel 'scal'");
    assert_ok(galop_cuda_module_declare(module, "scale", "handle float32 int32", ""));
  }
  assert_fails(galop_cuda_module_declare(load(FEATURES ".fatbin"), "echo", "", ""),
               GALOP_ERR_ARGUMENT, "8, 1, 2, 4, 4, 8, 1, 4, 8, 24, 8");
  assert_ok(galop_cuda_module_declare(load(FEATURES ".fatbin"), "copy_map",
                                      "handle int32 tensormap", ""));
}

TEST(every_cut_of_a_binary_image_is_refused) {
  const char *paths[] = {KERNELS ".sm_90.cubin", KERNELS ".fatbin"};
  for (size_t i = 0; i < COUNT_OF(paths); i++) {
    galop_bytes_t image = read_file(paths[i]);
    for (size_t cut = 0; cut < image.size; cut++)
      assert_fails(try_create(image.data, cut), GALOP_ERR_FORMAT, cut < 4 ? "is not" : "cut short");
  }
}

TEST(every_cut_inside_a_ptx_kernel_is_refused) {
  galop_bytes_t text = read_file(KERNELS ".ptx");
  const char *start = strstr(text.data, ".entry through_shared");
  for (const char *cut = start + strlen(".entry"); cut <= strrchr(text.data, '}'); cut++)
    assert_fails(try_create(text.data, (size_t)(cut - text.data)), GALOP_ERR_FORMAT, "cut short");
}

TEST(corrupt_ptx_is_refused) {
  static const char holed[] = PTX_HEADER "\0\0.entry k() {}", padded[] = PTX_HEADER "\0\0";
  static const char extra[] = PTX_HEADER ".entry k() {}}", open[] = PTX_HEADER "/* ";
  assert_fails(try_create(holed, sizeof holed), GALOP_ERR_FORMAT, "byte 44 is a NUL");
  assert_fails(try_create(extra, sizeof extra), GALOP_ERR_FORMAT, "closes nothing");
  assert_fails(try_create(open, sizeof open), GALOP_ERR_FORMAT, "inside a comment");
  assert_ok(try_create(padded, sizeof padded));
}

static galop_status_t try_changed(galop_bytes_t image, size_t at, uint32_t word) {
  static char copy[1 << 20];
  galop_module_t *module;
  galop_value_t names;
  memcpy(copy, image.data, image.size);
  memcpy(copy + at, &word, sizeof word);
  GALOP_TRY(galop_cuda_module_create(copy, image.size, &module));
  GALOP_TRY(galop_module_names(until_the_end(module), &names));
  galop_value_clear(&names);
  return GALOP_OK;
}

TEST(corrupt_binaries_are_refused) {
  enum { MACHINE = 18, SECTION_SIZE = 58, FIRST_ENTRY = 16, BODY_BYTES = 8, HEADER_BYTES = 4 };
  galop_bytes_t cubin = read_file(KERNELS ".sm_90.cubin"), fatbin = read_file(KERNELS ".fatbin");
  assert_fails(try_changed(cubin, MACHINE, 62), GALOP_ERR_FORMAT, "for machine 62, not a cubin");
  assert_fails(try_changed(cubin, SECTION_SIZE, 1 << 16 | 63), GALOP_ERR_FORMAT, "disagree");
  assert_fails(try_changed(fatbin, FIRST_ENTRY + BODY_BYTES, 1 << 20), GALOP_ERR_FORMAT,
               "an entry does not fit");
  assert_fails(try_changed(fatbin, FIRST_ENTRY + HEADER_BYTES, 0), GALOP_ERR_FORMAT,
               "an entry does not fit");
  size_t body = FIRST_ENTRY + (size_t)(unsigned char)fatbin.data[FIRST_ENTRY + HEADER_BYTES];
  assert_fails(try_changed(fatbin, body, 0), GALOP_ERR_FORMAT, "does not decompress");
}

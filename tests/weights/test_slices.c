#include "check.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utime.h>

TEST(a_split_keeps_units_whole) {
  static const int64_t bounds[] = {0, 192, 320, 448, 576};
  galop_slice_t slice;
  for (int part = 0; part < 4; part++) {
    assert_ok(galop_slice_split(1, 576, 64, 4, part, &slice));
    assert_true(slice.axis == 1 && slice.begin == bounds[part] && slice.end == bounds[part + 1]);
  }
  assert_fails(galop_slice_split(0, 100, 64, 2, 0, &slice), GALOP_ERR_ARGUMENT, "units of 64");
}

static long bytes_read_so_far(void) {
  char line[64] = "";
  FILE *file = fopen("/proc/self/io", "r");
  if (!file || !fgets(line, sizeof line, file))
    skip_because("this kernel does not count the bytes that a process reads");
  fclose(file);
  return strtol(line + strlen("rchar:"), NULL, 10);
}

/* Saves a matrix, opens it, and then cuts the file to `kept_bytes` unless that is 0. */
static galop_weights_t *open_saved(void *data, int64_t rows, int64_t columns, off_t kept_bytes) {
  char path[] = "/tmp/galop-slices-XXXXXX";
  close(mkstemp(path));
  galop_weights_t *weights;
  assert_ok(galop_npy_write(
      path, &(DLTensor){data, CPU, 2, GALOP_INT32, (int64_t[]){rows, columns}, NULL, 0}));
  assert_ok(galop_weights_open(path, &weights));
  until_the_end(weights);
  if (kept_bytes)
    assert_int_equal(truncate(path, kept_bytes), 0);
  unlink(path);
  return weights;
}

TEST(a_file_cut_after_opening_is_an_error) {
  enum { ROWS = 600, COLUMNS = 1024 };
  static int32_t data[ROWS][COLUMNS];
  galop_weights_t *weights = open_saved(data, ROWS, COLUMNS, sizeof data / 2);
  galop_slice_t slices[] = {{0, ROWS - 1, ROWS}, {1, 0, 1}, {1, 0, COLUMNS / 2}};
  galop_tensor_t *part;
  for (int i = 0; i < 3; i++)
    assert_fails(galop_weights_read(weights, NULL, &slices[i], NULL, NULL, &part), GALOP_ERR_FORMAT,
                 "cut short");
}

static void write_shard(const char *folder, int number, char value, time_t modified) {
  char path[64], header[80];
  snprintf(path, sizeof path, "%s/%d.safetensors", folder, number);
  uint64_t length = (uint64_t)snprintf(
      header, sizeof header, "{\"t%d\":{\"dtype\":\"I8\",\"shape\":[],\"data_offsets\":[0,1]}}",
      number);
  FILE *file = fopen(path, "w");
  assert_non_null(file);
  fwrite(&length, sizeof length, 1, file);
  fprintf(file, "%s%c", header, value);
  fclose(file);
  assert_int_equal(utime(path, &(struct utimbuf){modified, modified}), 0);
}

TEST(files_that_are_not_kept_open_are_found_again_and_checked) {
  enum { FILES = 40 };
  char folder[] = "/tmp/galop-slices-XXXXXX", path[64];
  assert_non_null(mkdtemp(folder));
  for (int i = 0; i < FILES; i++)
    write_shard(folder, i, (char)i, 1);
  galop_weights_t *weights;
  galop_tensor_t *tensor;
  assert_int_equal(chdir(folder), 0);
  assert_ok(galop_weights_open(".", &weights));
  until_the_end(weights);
  assert_int_equal(chdir("/"), 0);
  assert_ok(galop_weights_read(weights, "t39", NULL, NULL, NULL, &tensor));
  assert_int_equal(*(char *)tensor->dl.data, 39);
  galop_release(tensor);
  write_shard(folder, 39, 0, 2);
  assert_fails(galop_weights_read(weights, "t39", NULL, NULL, NULL, &tensor), GALOP_ERR_STATE,
               "has changed");
  for (int i = 0; i < FILES; i++) {
    snprintf(path, sizeof path, "%s/%d.safetensors", folder, i);
    unlink(path);
  }
  rmdir(folder);
}

static void overwrite(const char *path, int32_t value) {
  FILE *file = fopen(path, "r+");
  assert_non_null(file);
  assert_int_equal(fseek(file, -(long)sizeof value, SEEK_END), 0);
  fwrite(&value, sizeof value, 1, file);
  fclose(file);
}

static void save_scalar(const char *path, int32_t value) {
  assert_ok(galop_npy_write(path, &(DLTensor){&value, CPU, 0, GALOP_INT32, NULL, NULL, 0}));
}

/* The size stays, and the writes come closer together than the file system's clock ticks. */
TEST(a_file_overwritten_while_it_is_open_is_an_error) {
  char path[] = "/tmp/galop-slices-XXXXXX";
  close(mkstemp(path));
  save_scalar(path, 0);
  for (int i = 0; i < 20; i++) {
    galop_weights_t *weights;
    galop_tensor_t *tensor;
    assert_ok(galop_weights_open(path, &weights));
    until_the_end(weights);
    overwrite(path, i + 1);
    assert_fails(galop_weights_read(weights, NULL, NULL, NULL, NULL, &tensor), GALOP_ERR_STATE,
                 "has changed");
  }
  unlink(path);
}

TEST(an_open_file_that_is_replaced_gives_its_old_data) {
  char path[] = "/tmp/galop-slices-XXXXXX";
  galop_weights_t *weights;
  galop_tensor_t *tensor;
  close(mkstemp(path));
  save_scalar(path, 1);
  assert_ok(galop_weights_open(path, &weights));
  save_scalar(path, 2);
  assert_ok(galop_weights_read(until_the_end(weights), NULL, NULL, NULL, NULL, &tensor));
  assert_int_equal(*(int32_t *)tensor->dl.data, 1);
  galop_release(tensor);
  unlink(path);
}

TEST_ON(a_relative_path_is_the_controllers_at_the_call, MODES) {
  char path[] = "/tmp/galop-slices-XXXXXX";
  int32_t value = 0;
  close(mkstemp(path));
  save_scalar(path, 7);
  assert_int_equal(chdir("/"), 0);
  galop_session_t *session = open_session(2, 1, 0);
  probe(session, "sleep_on", ARGS(galop_int(1), galop_float(0.1)));
  assert_int_equal(chdir("/tmp"), 0);
  galop_ref_t *file = builtin(session, "open_weights", ARGS(galop_string(path + strlen("/tmp/"))));
  assert_int_equal(chdir("/"), 0);
  galop_ref_t *tensor = builtin(session, "read_weight", ARGS(galop_object(file)));
  assert_ok(galop_session_read(session, tensor, 1,
                               &(DLTensor){&value, CPU, 0, GALOP_INT32, NULL, NULL, 0}));
  assert_int_equal(value, 7);
  unlink(path);
}

TEST(only_the_slice_is_read) {
  enum { ROWS = 64, COLUMNS = 16384 };
  static int32_t data[ROWS][COLUMNS];
  for (int i = 0; i < ROWS * COLUMNS; i++)
    data[i / COLUMNS][i % COLUMNS] = i;
  galop_weights_t *weights = open_saved(data, ROWS, COLUMNS, 0);
  galop_slice_t quarters[] = {{0, ROWS / 4, ROWS / 2}, {-1, COLUMNS / 4, COLUMNS / 2}};
  galop_tensor_t *part;
  for (int axis = 0; axis < 2; axis++) {
    long before = bytes_read_so_far();
    assert_ok(galop_weights_read(weights, NULL, &quarters[axis], NULL, NULL, &part));
    assert_in_range(bytes_read_so_far() - before, sizeof data / 4, sizeof data / 4 + 4096);
    assert_int_equal(*(int32_t *)part->dl.data, axis ? COLUMNS / 4 : ROWS / 4 * COLUMNS);
    galop_release(part);
  }
  assert_fails(galop_weights_read(weights, NULL, &(galop_slice_t){0, 60, 65}, NULL, NULL, &part),
               GALOP_ERR_ARGUMENT, "cannot take 60 to 65 of the 64");
}

/* An index of safetensors files, beside the files "a" to "h", which each hold a tensor of their own
 * name and one named "x", so that an index of two must say whose counts. */
#include "checkpoint.h"

#include <stdio.h>

static void write_shard(char letter) {
  char text[256];
  uint64_t length = (uint64_t)snprintf(
      text, sizeof text,
      "{\"%c\": {\"dtype\": \"I8\", \"shape\": [2, 3], \"data_offsets\": [0, 6]},"
      " \"x\": {\"dtype\": \"F16\", \"shape\": [], \"data_offsets\": [6, 8]}}",
      letter);
  snprintf(text + length, sizeof text - length, "12345678");
  fuzz_write((char[]){letter, 0}, &length, sizeof length, text, length + 8);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static char next = 'a';
  while (next <= 'h')
    write_shard(next++);
  check_checkpoint(fuzz_file("index.json", data, size));
  return 0;
}

/* Just enough of PTX's syntax to tell that a text is whole, and to find its kernels. */
#include "base/error.h"
#include "module/cuda_image.h"

#include <ctype.h>
#include <string.h>

typedef struct scanner {
  const char *at, *end;
  bool unclosed; /* a comment or a string ran to the end */
} scanner_t;

/* The driver too stops at a NUL. */
static scanner_t scan(galop_bytes_t text) {
  return (scanner_t){text.data, text.data + strnlen(text.data, text.size), false};
}

static bool looking_at(const scanner_t *in, const char *text) {
  return (size_t)(in->end - in->at) >= strlen(text) && memcmp(in->at, text, strlen(text)) == 0;
}

static bool skip_past(scanner_t *in, size_t opening, const char *closing) {
  in->at += opening;
  const char *found = memmem(in->at, (size_t)(in->end - in->at), closing, strlen(closing));
  in->at = found ? found + strlen(closing) : in->end;
  return found;
}

static void skip_string(scanner_t *in) {
  for (in->at++; in->at < in->end && *in->at != '"';)
    in->at += *in->at == '\\' && in->at + 1 < in->end ? 2 : 1;
  if (in->at < in->end)
    in->at++;
  else
    in->unclosed = true;
}

static bool continues_word(char letter) {
  return isalnum((unsigned char)letter) || letter == '_' || letter == '$';
}

/* The next word, which may begin with a dot, or other single character. Empty at the end. */
static galop_bytes_t next_token(scanner_t *in) {
  while (in->at < in->end) {
    if (isspace((unsigned char)*in->at)) {
      in->at++;
    } else if (*in->at == '"') {
      skip_string(in);
    } else if (looking_at(in, "//")) {
      skip_past(in, 2, "\n");
    } else if (looking_at(in, "/*")) {
      in->unclosed |= !skip_past(in, 2, "*/");
    } else {
      const char *start = in->at++;
      bool is_word = continues_word(*start) || *start == '.' || *start == '%';
      while (is_word && in->at < in->end && continues_word(*in->at))
        in->at++;
      return (galop_bytes_t){start, (size_t)(in->at - start)};
    }
  }
  return (galop_bytes_t){in->end, 0};
}

bool ptx_has_header(galop_bytes_t text) {
  scanner_t in = scan(text);
  bool has_version = false;
  for (galop_bytes_t token; (token = next_token(&in)).size;) {
    if (has_version && bytes_equal(token, ".target"))
      return true;
    has_version |= bytes_equal(token, ".version");
  }
  return false;
}

unsigned ptx_capability(galop_bytes_t text) {
  scanner_t in = scan(text);
  galop_bytes_t token;
  while ((token = next_token(&in)).size && !bytes_equal(token, ".target"))
    continue;
  token = next_token(&in);
  unsigned capability = 0;
  for (size_t i = strlen("sm_"); i < token.size && isdigit((unsigned char)token.data[i]); i++)
    capability = 10 * capability + (unsigned)(token.data[i] - '0');
  return capability;
}

galop_status_t ptx_check(const char *origin, galop_bytes_t text) {
  scanner_t in = scan(text);
  for (const char *rest = in.end; rest < text.data + text.size; rest++)
    if (*rest)
      return GALOP_FAIL(GALOP_ERR_FORMAT, "%s is corrupt PTX: byte %td is a NUL", origin,
                        in.end - text.data);
  ptrdiff_t depth = 0;
  bool in_heading = false;
  for (galop_bytes_t token; depth >= 0 && (token = next_token(&in)).size;) {
    depth += (*token.data == '{') - (*token.data == '}');
    if (*token.data == '{' || *token.data == ';')
      in_heading = false;
    else if (bytes_equal(token, ".entry") || bytes_equal(token, ".func"))
      in_heading = true;
  }
  if (depth < 0)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s is corrupt PTX: the brace at byte %td closes nothing",
                      origin, in.at - 1 - text.data);
  if (depth || in_heading || in.unclosed)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s is PTX that is cut short: it ends inside %s", origin,
                      in.unclosed ? "a comment or a string" : "a function or a block");
  return GALOP_OK;
}

/* 0 unless it is in plain decimal, and small enough for a parameter's size. */
static uint32_t number_of(galop_bytes_t token) {
  uint32_t number = 0;
  for (size_t i = 0; i < token.size; i++) {
    if (!isdigit((unsigned char)token.data[i]) || token.data[0] == '0' ||
        number > MAX_PARAMETER_BYTES)
      return 0;
    number = 10 * number + (uint32_t)(token.data[i] - '0');
  }
  return number;
}

/* The size of a type such as .u32, or 0 for any other token. */
static uint32_t type_bytes(galop_bytes_t token) {
  if (token.size < 3 || token.data[0] != '.' || !strchr("bfsu", token.data[1]))
    return 0;
  return number_of((galop_bytes_t){token.data + 2, token.size - 2}) / 8;
}

/* Reads a list such as `.param .u64 x, .param .align 8 .b8 y[24])`. */
static bool read_parameters(scanner_t *in, found_kernel_t *kernel) {
  uint64_t bytes = 0;
  galop_bytes_t token = next_token(in);
  if (bytes_equal(token, ")"))
    return true;
  for (; token.size && bytes <= MAX_PARAMETER_BYTES; token = next_token(in)) {
    if (*token.data == ',' || *token.data == ')') {
      if (!bytes || kernel->count == MAX_PARAMETERS)
        return false;
      kernel->sizes[kernel->count++] = (uint32_t)bytes;
      bytes = 0;
      if (*token.data == ')')
        return true;
    } else if (*token.data == '[') {
      bytes *= number_of(next_token(in));
    } else if (bytes_equal(token, ".v2") || bytes_equal(token, ".v4") || *token.data == '{') {
      return false;
    } else if (!bytes) {
      bytes = type_bytes(token);
    }
  }
  return false;
}

galop_status_t ptx_visit(galop_bytes_t text, kernel_visitor_t *visitor) {
  scanner_t in = scan(text);
  found_kernel_t kernel;
  bool is_extern = false;
  for (galop_bytes_t token; (token = next_token(&in)).size;) {
    if (!is_extern && bytes_equal(token, ".entry")) {
      kernel.name = next_token(&in);
      kernel.count = 0;
      kernel.has_sizes = !bytes_equal(next_token(&in), "(") || read_parameters(&in, &kernel);
      GALOP_TRY(visitor->visit(visitor->context, &kernel));
    }
    is_extern = bytes_equal(token, ".extern");
  }
  return GALOP_OK;
}

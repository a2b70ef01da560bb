/* The kernels of a cubin. NVIDIA does not document how one describes their parameters, so sizes are
 * trusted only when they agree with the total that it also gives. */
#include "base/error.h"
#include "module/cuda_image.h"
#include "module/elf.h"

#include <stdlib.h>
#include <string.h>

enum { ENTRY_POINT = 0x10 }; /* in a symbol's st_other */

/* A kernel's info section is a series of these, each followed by `value` bytes if it is SIZED. */
typedef struct attribute {
  uint8_t format, kind;
  uint16_t value;
} attribute_t;

enum { SIZED = 4 };
enum { PARAMETER_BANK = 0x0a, PARAMETER = 0x17, PARAMETER_TOTAL = 0x19, LARGE_PARAMETER = 0x45 };

typedef struct parameter_record {
  uint32_t unused;
  uint16_t position, offset;
  uint32_t bits; /* the size is the top 14, or for a LARGE_PARAMETER the low 16 */
} parameter_record_t;

unsigned cubin_capability(galop_bytes_t image) {
  enum { FIRST_ABI_WITH_IT_IN_BYTE_1 = 8 }; /* of the flags; before, it was in byte 0 */
  Elf64_Ehdr header = elf_header(image.data);
  bool moved = header.e_ident[EI_ABIVERSION] >= FIRST_ABI_WITH_IT_IN_BYTE_1;
  return header.e_flags >> (moved ? 8 : 0) & 0xff;
}

galop_status_t cubin_check(const char *origin, galop_bytes_t image) {
  GALOP_TRY(elf_check(origin, image.data, image.size));
  Elf64_Ehdr header = elf_header(image.data);
  if (header.e_machine != EM_CUDA)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s is an ELF file for machine %u, not a cubin", origin,
                      header.e_machine);
  bool sound = !header.e_shnum ||
               (header.e_shentsize == sizeof(Elf64_Shdr) && header.e_shstrndx < header.e_shnum);
  sound = sound && (!header.e_phnum || header.e_phentsize == sizeof(Elf64_Phdr));
  for (size_t i = 0; sound && i < header.e_shnum; i++) {
    Elf64_Shdr section = elf_section(image.data, i);
    sound = section.sh_link < header.e_shnum &&
            (section.sh_type != SHT_SYMTAB ||
             elf_section(image.data, section.sh_link).sh_type == SHT_STRTAB);
  }
  if (!sound)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s is a corrupt cubin: its ELF tables disagree", origin);
  return GALOP_OK;
}

static bool read_sizes(const char *at, size_t left, found_kernel_t *kernel) {
  size_t records = 0, end = 0, total = 0;
  bool has_bank = false;
  memset(kernel->sizes, 0, sizeof kernel->sizes);
  for (attribute_t attribute; left >= sizeof attribute;) {
    memcpy(&attribute, at, sizeof attribute);
    size_t bytes = sizeof attribute + (attribute.format == SIZED ? attribute.value : 0);
    if (bytes > left)
      return false;
    has_bank |= attribute.kind == PARAMETER_BANK;
    if (attribute.kind == PARAMETER_TOTAL)
      total = attribute.value;
    if (attribute.kind == PARAMETER || attribute.kind == LARGE_PARAMETER) {
      parameter_record_t record;
      if (bytes != sizeof attribute + sizeof record)
        return false;
      memcpy(&record, at + sizeof attribute, sizeof record);
      uint32_t size = attribute.kind == PARAMETER ? record.bits >> 18 : record.bits & 0xffff;
      if (record.position >= MAX_PARAMETERS || kernel->sizes[record.position] || !size)
        return false;
      kernel->sizes[record.position] = size;
      kernel->count = MAX(kernel->count, (size_t)record.position + 1);
      end = MAX(end, (size_t)record.offset + size);
      records++;
    }
    at += bytes;
    left -= bytes;
  }
  return records == kernel->count && end == total && (records || !has_bank);
}

/* `info_of` maps the section of a kernel's code to its info section, or to 0. */
static galop_status_t visit_symbols(const char *origin, galop_bytes_t image, Elf64_Shdr symbols,
                                    uint16_t *info_of, kernel_visitor_t *visitor) {
  Elf64_Shdr strings = elf_section(image.data, symbols.sh_link);
  size_t budget = image.size; /* only overlapping names or infos could add up to more */
  found_kernel_t kernel;
  for (size_t i = 0; i < symbols.sh_size / sizeof(Elf64_Sym); i++) {
    Elf64_Sym symbol;
    memcpy(&symbol, image.data + symbols.sh_offset + i * sizeof symbol, sizeof symbol);
    if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || !(symbol.st_other & ENTRY_POINT) ||
        symbol.st_shndx == SHN_UNDEF)
      continue;
    size_t start = MIN(symbol.st_name, strings.sh_size);
    kernel.name.data = image.data + strings.sh_offset + start;
    kernel.name.size = strnlen(kernel.name.data, strings.sh_size - start);
    size_t index = symbol.st_shndx < elf_header(image.data).e_shnum ? info_of[symbol.st_shndx] : 0;
    Elf64_Shdr info = index ? elf_section(image.data, index) : (Elf64_Shdr){0};
    if (!kernel.name.size || kernel.name.size + info.sh_size > budget)
      return GALOP_FAIL(GALOP_ERR_FORMAT, "%s is a corrupt cubin: symbol %zu is out of bounds",
                        origin, i);
    budget -= kernel.name.size + info.sh_size;
    kernel.count = 0;
    kernel.has_sizes = index && read_sizes(image.data + info.sh_offset, info.sh_size, &kernel);
    GALOP_TRY(visitor->visit(visitor->context, &kernel));
  }
  return GALOP_OK;
}

galop_status_t cubin_visit(const char *origin, galop_bytes_t image, kernel_visitor_t *visitor) {
  size_t sections = elf_header(image.data).e_shnum;
  uint16_t *info_of = calloc(sections + 1, sizeof *info_of);
  if (!info_of)
    return FAIL_MEMORY();
  Elf64_Shdr symbols = {0};
  for (size_t i = 0; i < sections; i++) {
    Elf64_Shdr section = elf_section(image.data, i);
    if (section.sh_type == SHT_SYMTAB)
      symbols = section;
    if (section.sh_type == SHT_CUDA_INFO && section.sh_info < sections)
      info_of[section.sh_info] = (uint16_t)i;
  }
  galop_status_t status = GALOP_OK;
  if (symbols.sh_type == SHT_SYMTAB)
    status = visit_symbols(origin, image, symbols, info_of, visitor);
  else
    visitor->unread = "its cubin has no symbol table";
  free(info_of);
  return status;
}

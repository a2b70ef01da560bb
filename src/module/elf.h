/* Reading ELF images. Neither the dynamic loader nor the CUDA driver survives a cut one. */
#ifndef GALOP_MODULE_ELF_H
#define GALOP_MODULE_ELF_H

#include "module/names.h"

#include <elf.h>

#define SHT_CUDA_INFO SHT_LOPROC /* the first of a cubin's own section types */

bool elf_has_magic(const void *image, size_t bytes);

/* Fails unless every table, segment and section lies within the image. */
galop_status_t elf_check(const char *origin, const char *image, size_t bytes);

/* For an image that passed. These copy, since nothing says that the tables are aligned. */
Elf64_Ehdr elf_header(const char *image);
Elf64_Shdr elf_section(const char *image, size_t index);

/* Adds what a shared library that passed elf_check defines or needs. */
void elf_list_dynamic_symbols(const char *image, name_list_t *list);

#endif

/* Filling a table of pointers from a library that is opened at run time. */
#ifndef GALOP_BASE_SYMBOLS_H
#define GALOP_BASE_SYMBOLS_H

#include <galop/status.h>

#include <stddef.h>

typedef struct symbol {
  const char *name;
  void *pointer; /* where its address goes */
} symbol_t;

/* The entry for a member that is named as its function. A name that is a macro, as CUDA's versioned
 * ones are, is expanded first. */
#define SYMBOL(table, name) {SYMBOL_TEXT(name), (void *)&(table).name},
#define SYMBOL_TEXT(name) #name

/* `library` is what dlopen has just given. Fails with GALOP_ERR_UNAVAILABLE if that is NULL or
 * lacks a symbol; those that it has are filled in all the same. */
galop_status_t symbols_load(void *library, const symbol_t *symbols, size_t count);

#endif

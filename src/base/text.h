#ifndef GALOP_BASE_TEXT_H
#define GALOP_BASE_TEXT_H

#include <stddef.h>

/* Appends to the string in `text`, cutting it short when `capacity` runs out. */
void text_append(char *text, size_t capacity, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif

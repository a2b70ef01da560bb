#ifndef GALOP_BASE_STANDARD_STREAMS_H
#define GALOP_BASE_STANDARD_STREAMS_H

/* Call it before opening a descriptor, or starting a library that does. If standard input, output
 * or error is closed, the new one would take its number, and the program's prints would land in it.
 * This fills each gap with a descriptor that acts as a closed one: it cannot be read or written,
 * and is not inherited. */
void standard_streams_reserve(void);

#endif

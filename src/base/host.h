/* Facts about this host and its processes. */
#ifndef GALOP_BASE_HOST_H
#define GALOP_BASE_HOST_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef enum isa { ISA_PORTABLE, ISA_AVX2, ISA_AVX512 } isa_t;

/* The widest vector instructions that the processor has and $GALOP_CPU allows. */
isa_t host_isa(void);
const char *isa_name(isa_t isa);

/* False where non-temporal stores are no faster than plain ones, at any size. */
bool host_streams_stores_well(void);

/* Whether only small groups of cores may share a cache, as on AMD's CPUs. Intel's all share one,
 * and have up to 2 MiB each besides. */
bool host_cores_are_grouped(void);

/* The cores that the calling thread may run on, or fewer if its CPU quota is for fewer. */
int host_cores(void);

/* Equal in two processes exactly when they can see each other's process ids, unless either is
 * HOST_UNKNOWN because /proc could not be read. */
enum { HOST_UNKNOWN };
uint64_t host_identity(void);

typedef enum process_state { PROCESS_RUNNING, PROCESS_STOPPED, PROCESS_GONE } process_state_t;

/* A process that has ended but is not yet reaped is gone. */
process_state_t process_state(pid_t pid);

/* False if /proc is missing, or is another PID namespace's and so has other numbers. */
bool proc_is_ours(void);

#endif

/* All of Galop. Each header below can also be included alone.
 *
 * These rules hold wherever a header or a function does not say otherwise.
 *
 * Errors     A function that can fail returns a status and leaves a message for the calling thread.
 *            Outputs come last and are set only on success. The library never exits or aborts, and
 *            prints only what $GALOP_LOG asks for.
 * Handles    Each is a counted object. One that comes through an output is a new reference, to be
 *            dropped with galop_release; a pointer that is returned is lent by the object that was
 *            asked. An object retains what it depends on, so handles may be released in any order
 *            and from any thread.
 * Values     Likewise, a galop_value_t that comes through an output is yours to galop_value_clear.
 * Arguments  They are borrowed until the call returns, and pointers are not NULL. Memory that
 *            queued work uses must last until that work is done. A callback's `context` or `self`
 *            must last as long as the object that took it.
 * Structs    Set `struct_size` to the size of the struct. In options, 0 selects a field's default.
 * Threads    Any thread may call any function, and threads may share a handle. The exceptions are
 *            sessions, bootstraps, communicators, symmetric heaps, and a stream during a capture.
 *            A callback runs on the thread whose call or release needs it, so on several at once.
 * Waiting    A call waits for a GPU, a worker or a rank only if it says so or is collective, or if
 *            it allocates or frees memory and the resource says so. A wait for a worker, a rank or
 *            a stream has a deadline; docs/sessions.md lists what has none.
 * Stdio      If standard input, output or error is closed, Galop keeps its number from being
 *            reused, with a descriptor that fails reads and writes as a closed one does.
 * Ranks      A call is local unless it is called collective. All ranks make a collective call, and
 *            they make them in the same order.
 *
 * A name that ends in an underscore is not part of the API. */
#ifndef GALOP_GALOP_H
#define GALOP_GALOP_H

#include <galop/adaptors.h>
#include <galop/bootstrap.h>
#include <galop/comm.h>
#include <galop/device.h>
#include <galop/device_comm.h>
#include <galop/driver_pool.h>
#include <galop/function.h>
#include <galop/kernel.h>
#include <galop/memory.h>
#include <galop/module.h>
#include <galop/session.h>
#include <galop/status.h>
#include <galop/symmetric.h>
#include <galop/tensor.h>
#include <galop/ticket.h>
#include <galop/trace.h>
#include <galop/value.h>
#include <galop/weights.h>

#endif

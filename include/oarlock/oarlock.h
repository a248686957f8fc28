/* Oarlock's C API. The ops are in the headers that this one includes.
 *
 * An op takes a context, its inputs, its outputs and its options, in that order. The caller owns
 * all memory. Arguments marked "optional" may be NULL, and an output that is NULL is not computed.
 * A _grad op takes the gradient of the forward result (`upstream`), then what the forward op read
 * or wrote.
 *
 * An output marked "in place" may be the very same view as an input of its shape and dtype; any
 * other overlap is an error. A call that fails changes no input, with one exception: an
 * asynchronous device finds a bad value late, when an in-place output has been written (see
 * docs/devices.md). Calls may run on many threads at once. docs/ops.md has the conventions. */
#ifndef OARLOCK_OARLOCK_H_
#define OARLOCK_OARLOCK_H_

/* NOLINTBEGIN(modernize-*): this header is C. */

#include <oarlock/activations.h>
#include <oarlock/ctc.h>
#include <oarlock/decoding.h>
#include <oarlock/device.h>
#include <oarlock/head.h>
#include <oarlock/losses.h>
#include <oarlock/options.h>
#include <oarlock/ranking_losses.h>
#include <oarlock/scaling.h>
#include <oarlock/shards.h>
#include <oarlock/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The library's version, as "major.minor.patch". */
OAR_API const char* oar_version(void);

/* The message of this thread's last failed call. It lasts until the next failure on this thread. */
OAR_API const char* oar_last_error(void);

/* How many threads Oarlock's own pool uses, the caller's included. The default, which 0 restores,
 * is OARLOCK_NUM_THREADS, or else what the process's CPU affinity and quota allow. */
OAR_API oar_status oar_set_num_threads(int32_t count);
OAR_API oar_status oar_get_num_threads(int32_t* count);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif /* OARLOCK_OARLOCK_H_ */

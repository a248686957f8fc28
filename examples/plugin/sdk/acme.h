/* The SDK of an imaginary accelerator, shaped as vendors' are: opaque memory, asynchronous streams,
 * and one call for each whole op. Every function may be called from any thread. */
#ifndef ACME_H_
#define ACME_H_

/* NOLINTBEGIN(modernize-*): this header is C. */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { ACME_OK, ACME_NO_MEMORY, ACME_OUT_OF_BOUNDS, ACME_DRIVER_ERROR } acme_status;

const char* acme_status_text(acme_status status);

/* ---- Memory and streams. A NULL stream is the default one. ---- */

typedef struct acme_buffer acme_buffer;
typedef struct acme_stream acme_stream;
typedef struct acme_event acme_event;

acme_status acme_malloc(size_t bytes, acme_buffer** buffer);
void acme_free(acme_buffer* buffer); /* queued work keeps the memory until it is done */

/* These two wait for the stream. */
acme_status acme_write(acme_stream* stream, acme_buffer* to, uint64_t offset, const void* from,
                       size_t bytes);
acme_status acme_read(acme_stream* stream, acme_buffer* from, uint64_t offset, void* to,
                      size_t bytes);

acme_status acme_stream_create(acme_stream** stream);
void acme_stream_destroy(acme_stream* stream); /* finishes its work first */
acme_status acme_stream_synchronize(acme_stream* stream);
acme_status acme_device_synchronize(void);

acme_status acme_event_record(acme_stream* stream, acme_event** event);
acme_status acme_stream_wait(acme_stream* stream, acme_event* event);
void acme_event_destroy(acme_event* event);

/* ---- Operators. They return at once, and take dense arrays only. ---- */

typedef enum { ACME_F32, ACME_F16 } acme_type;

typedef struct {
  acme_buffer* buffer; /* NULL for an absent array */
  uint64_t offset;     /* in bytes */
  acme_type type;
} acme_array;

/* The one call that takes strides, in elements of `element_bytes`. It ignores the arrays' types. */
acme_status acme_copy_strided(acme_stream* stream, int rank, const int64_t* shape,
                              int element_bytes, acme_array from, const int64_t* from_strides,
                              acme_array to, const int64_t* to_strides);

typedef enum { ACME_RELU, ACME_TANH, ACME_SIGMOID } acme_activation_kind;

acme_status acme_activation(acme_stream* stream, acme_activation_kind kind, int64_t count,
                            acme_array x, acme_array y);

typedef enum { ACME_REDUCE_NONE, ACME_REDUCE_SUM, ACME_REDUCE_MEAN } acme_reduction;

typedef struct {
  int64_t count;
  acme_reduction reduction;
  acme_array x;
  acme_array target;
  acme_array weight; /* optional */
  int32_t tag;       /* anything: it comes back in an acme_range_error */
} acme_bce;

size_t acme_bce_forward_workspace(const acme_bce* bce);
acme_status acme_bce_forward(acme_stream* stream, const acme_bce* bce, acme_array workspace,
                             acme_array loss);

/* All three arrays are optional. An absent `upstream` is 1. */
acme_status acme_bce_backward(acme_stream* stream, const acme_bce* bce, acme_array upstream,
                              acme_array grad_x, acme_array grad_target);

/* An x or a target outside [0, 1]. Its results are NaN. */
typedef struct {
  int32_t tag;
  int in_target;
  int64_t index;
  double value;
} acme_range_error;

/* Returns 1, and forgets the error, if an operator has met one. It never waits. */
int acme_poll_range_error(acme_range_error* error);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif /* ACME_H_ */

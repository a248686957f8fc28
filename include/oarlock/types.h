/* Tensors, statuses and the context: what every Oarlock call has in common. */
#ifndef OARLOCK_TYPES_H_
#define OARLOCK_TYPES_H_

/* NOLINTBEGIN(modernize-*): this header is C. */

#include <stddef.h>
#include <stdint.h>

#define OAR_VERSION_MAJOR 0
#define OAR_VERSION_MINOR 2
#define OAR_VERSION_PATCH 0

/* On Windows a function can be called from a DLL without any mark, so one header serves the shared
 * library and the static one. Define OAR_EXPORTS only to build the DLL itself, or a plug-in. */
#if defined(_WIN32) && defined(OAR_EXPORTS)
#define OAR_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define OAR_API __attribute__((visibility("default")))
#else
#define OAR_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Later releases may add codes: treat any non-zero status as a failure. */
typedef enum oar_status {
  OAR_OK = 0,
  OAR_INVALID_ARGUMENT = 1,    /* a shape, axis, pointer, option or overlap */
  OAR_INVALID_DTYPE = 2,       /* an element type that the argument does not take */
  OAR_OUT_OF_RANGE = 3,        /* a value inside a tensor, such as a class label */
  OAR_UNSUPPORTED = 4,         /* no such device or provider, or it lacks this kernel */
  OAR_WORKSPACE_TOO_SMALL = 5, /* see oar_context.workspace_query */
  OAR_OUT_OF_MEMORY = 6,
  OAR_INTERNAL_ERROR = 7,
  OAR_DEVICE_ERROR = 8 /* a driver or a vendor's library failed */
} oar_status;

/* DLPack's DLDataType. */
typedef struct oar_dtype {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
} oar_dtype;

static const oar_dtype OAR_F64 = {2, 64, 1};
static const oar_dtype OAR_F32 = {2, 32, 1};
static const oar_dtype OAR_F16 = {2, 16, 1};
static const oar_dtype OAR_BF16 = {4, 16, 1};
static const oar_dtype OAR_I64 = {0, 64, 1};
static const oar_dtype OAR_I32 = {0, 32, 1};
static const oar_dtype OAR_U8 = {1, 8, 1};
static const oar_dtype OAR_BOOL = {6, 8, 1};

/* DLPack's DLDevice: where a tensor's memory is. */
typedef struct oar_device {
  int32_t type;
  int32_t id;
} oar_device;

enum { OAR_DEVICE_CPU = 1 };

/* A view of memory that the caller owns. It has the layout of DLPack's DLTensor, so a pointer to
 * one may be cast to a pointer to the other. */
typedef struct oar_tensor {
  void* data; /* aligned to the element size; may be NULL if there are no elements */
  oar_device device;
  int32_t ndim; /* 0 to 64 */
  oar_dtype dtype;
  const int64_t* shape;
  const int64_t* strides; /* in elements, of any sign; NULL means row-major without gaps */
  uint64_t byte_offset;
} oar_tensor;

/* A row-major view of host memory. `shape` must outlive the view. */
static inline oar_tensor oar_host_tensor(const void* data, oar_dtype dtype, int32_t ndim,
                                         const int64_t* shape) {
  oar_tensor tensor = {(void*)data, {OAR_DEVICE_CPU, 0}, ndim, dtype, shape, NULL, 0};
  return tensor;
}

typedef void (*oar_task_fn)(int64_t begin, int64_t end, void* argument);

/* Lends Oarlock the caller's threads. `parallel_for` calls `task` on disjoint ranges that cover
 * [0, count), on any threads and in any order, and returns when all of them have returned.
 * Results do not depend on how it divides the range. */
typedef struct oar_executor {
  size_t struct_size;
  void* self;
  void (*parallel_for)(void* self, int64_t count, oar_task_fn task, void* argument);
} oar_executor;

/* The bits of oar_context.flags. */
enum {
  /* A device that has TensorFloat-32 may round the factors of float32 matrix products to it. */
  OAR_ALLOW_TF32 = 1
};

/* Where and how a call runs. Start from OAR_CONTEXT_INIT, or pass NULL for the defaults. */
typedef struct oar_context {
  size_t struct_size;
  const char* device;           /* such as "reference"; NULL: the one that holds the tensors */
  const char* provider;         /* one of the device's sets of kernels; NULL: its default */
  const oar_executor* executor; /* NULL: Oarlock's own thread pool */
  void* stream;                 /* for asynchronous devices; host devices have none */
  void* workspace;              /* scratch memory on the tensors' device, for one call at a time */
  size_t workspace_bytes;
  /* If not NULL, the call checks its arguments, stores here how many bytes of workspace it would
   * need, and computes nothing. */
  size_t* workspace_query;
  uint64_t flags;
} oar_context;

#define OAR_CONTEXT_INIT \
  { sizeof(oar_context), NULL, NULL, NULL, NULL, NULL, 0, NULL, 0 }

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif /* OARLOCK_TYPES_H_ */

/* The interface that adds a device to Oarlock. docs/plugins.md is the guide to it.
 *
 * A plug-in is a shared library that defines oar_plugin_entry and links nothing of Oarlock's. It is
 * never unloaded, and the tables that it returns must last as long.
 *
 * Every struct starts with its size, and later releases only append fields. In an array of structs,
 * the first one's size is the step to the next. A call never uses an option that is newer than the
 * plug-in's `abi_minor`.
 *
 * Any function may be called from several threads at once. One that fails passes its reason to the
 * host's `set_error` and returns a status other than OAR_OK. */
#ifndef OARLOCK_PLUGIN_H_
#define OARLOCK_PLUGIN_H_

/* NOLINTBEGIN(modernize-*): this header is C. */

#include <oarlock/options.h>
#include <oarlock/types.h>

#define OAR_PLUGIN_ABI_MAJOR 1
#define OAR_PLUGIN_ABI_MINOR 2

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Kernels ---- */

enum {
  OAR_LOOP_MAP = 0,     /* an op without an axis: each point of the loop is an element */
  OAR_LOOP_ROWS = 1,    /* each point is a row, whose stride is 1 in the primary operand */
  OAR_LOOP_COLUMNS = 2, /* each point is a row, with any other stride */
  OAR_LOOP_STRIDED = 3  /* no loop: the kernel indexes the tensors itself, as the head's must */
};

#define OAR_LOOP_MAX_RANK 4

/* How one operand moves through a loop, in elements. A stride is 0 where it is broadcast. */
typedef struct oar_loop_strides {
  int64_t outer[OAR_LOOP_MAX_RANK];
  int64_t axis; /* along a row; for `stats`, from the first number to the second */
} oar_loop_strides;

/* A call's dimensions, in the primary operand's memory order, merged where all operands allow. */
typedef struct oar_loop {
  size_t struct_size;
  int32_t shape;                    /* OAR_LOOP_* */
  int32_t rank;                     /* 1 to OAR_LOOP_MAX_RANK */
  int64_t sizes[OAR_LOOP_MAX_RANK]; /* outermost first */
  int64_t count;                    /* their product, which may be 0 */
  int64_t axis_size;                /* the length of a row, which may be 0; 1 for a map */
  const oar_loop_strides* strides;  /* one for each operand */
} oar_loop;

/* One call, already checked: dtypes, shapes, options and overlaps. It lasts until the function
 * that it was given to returns. */
typedef struct oar_plugin_call {
  size_t struct_size;
  const char* op;
  int32_t op_id;     /* for oar_plugin_fault */
  int32_t device_id; /* which of the device's chips */
  int32_t input_count;
  int32_t output_count;
  /* The tensors of the op's C function, in its order; NULL where one is absent. Their `strides` are
   * never NULL. `data` is a memory handle, or NULL for an empty tensor. A kernel that names a _v2
   * function, as "linear_kl_div_v2" does, gets the tensors of that one. */
  const oar_tensor* const* operands;
  int32_t primary;         /* the operand that sets the shape and the dtype */
  int32_t axis;            /* not negative; -1 if the op has none */
  const void* options;     /* the op's struct of <oarlock/options.h>, defaults filled in */
  const oar_loop* loop;    /* NULL for OAR_LOOP_STRIDED */
  const void* kernel_data; /* the kernel's `data` */
  /* The rest is set for `run` only. */
  void* stream;              /* NULL: the device's default stream */
  void* workspace;           /* a memory handle */
  uint64_t workspace_offset; /* a multiple of 64 bytes from an address that is one */
  size_t workspace_bytes;
  const oar_executor* executor; /* host threads, for a device that computes on them */
  uint64_t flags;               /* the context's, from ABI 1.2 on */
} oar_plugin_call;

/* `self` is the device's. */
typedef struct oar_plugin_kernel {
  size_t struct_size;
  const char* op;     /* such as "softmax_grad"; one that the host does not know is passed over */
  oar_dtype dtype;    /* of the primary operand */
  int32_t loop_shape; /* OAR_LOOP_* */
  const void* data;   /* anything, handed back in each call */
  /* Puts the work on the call's stream. It need not wait for it. */
  oar_status (*run)(void* self, const oar_plugin_call* call);
  /* Optional. Returns OAR_UNSUPPORTED, with a reason, for a call that `run` cannot do. The host may
   * then ask again with dense copies. Without it, `run` takes every dtype and stride. */
  oar_status (*supports)(void* self, const oar_plugin_call* call);
  /* Optional. The bytes of device memory that `run` needs. It must not read the tensors' data. */
  size_t (*workspace_bytes)(void* self, const oar_plugin_call* call);
} oar_plugin_kernel;

/* A set of kernels. Callers choose among a device's by name, and the first is the default. */
typedef struct oar_plugin_provider {
  size_t struct_size;
  const char* name;
  const oar_plugin_kernel* kernels;
  size_t kernel_count;
  /* Optional. Called once, before its first kernel. A failure makes the provider unavailable. */
  oar_status (*open)(void* self);
} oar_plugin_provider;

/* A value outside its domain, such as a bad label, that a kernel met after `run` had returned. That
 * kernel makes the element's or the row's results NaN. */
typedef struct oar_plugin_fault {
  size_t struct_size; /* set by the host */
  int32_t op_id;
  int32_t operand;
  int64_t offset;  /* in elements, from the operand's first */
  int64_t integer; /* the value, if it is a class */
  double real;     /* the value, if it is not */
  int64_t classes; /* how many there are, if it is a class */
} oar_plugin_fault;

/* ---- Memory, streams and events. `id` is the chip's; the handles are the plug-in's own. ---- */

typedef struct oar_plugin_memory {
  size_t struct_size;
  oar_status (*allocate)(void* self, int32_t id, size_t bytes, void** handle); /* bytes > 0 */
  /* Work that uses the memory may still be queued, and must be left to finish. */
  oar_status (*free)(void* self, int32_t id, void* handle);
  /* Both come after the stream's earlier work, and return when `host` is no longer in use. */
  oar_status (*upload)(void* self, int32_t id, void* stream, const void* host, void* handle,
                       uint64_t offset, size_t bytes);
  oar_status (*download)(void* self, int32_t id, void* stream, void* handle, uint64_t offset,
                         size_t bytes, void* host);
  /* Optional. Queues a copy between two tensors of one shape and dtype, which are not empty and
   * have any strides. With it, the host makes dense copies for a call that no kernel takes. */
  oar_status (*copy_tensor)(void* self, int32_t id, void* stream, const oar_tensor* from,
                            const oar_tensor* to);
} oar_plugin_memory;

typedef struct oar_plugin_streams {
  size_t struct_size;
  oar_status (*create)(void* self, int32_t id, void** stream);
  oar_status (*destroy)(void* self, int32_t id, void* stream); /* queued work still finishes */
  oar_status (*synchronize)(void* self, int32_t id, void* stream);
  oar_status (*synchronize_all)(void* self, int32_t id);
  /* Marks the stream's work so far with a new event. */
  oar_status (*record_event)(void* self, int32_t id, void* stream, void** event);
  /* Holds the stream's later work until the event is reached. It does not block the caller. */
  oar_status (*wait_event)(void* self, int32_t id, void* stream, void* event);
  oar_status (*destroy_event)(void* self, int32_t id, void* event);
} oar_plugin_streams;

/* ---- Devices ---- */

/* As a device's `memory_type`: DLPack has no type for its memory, so the host makes one up. */
enum { OAR_MEMORY_PRIVATE = 0 };

/* One kind of chip. Callers write "NAME" for the first, and "NAME:1" for the second. */
typedef struct oar_plugin_device {
  size_t struct_size;
  const char* name; /* lower-case letters, digits, '-' and '_' */
  const char* description;
  int32_t memory_type; /* DLPack's device type, or OAR_MEMORY_PRIVATE */
  void* self;
  /* Optional. Called once, before anything else: start the driver here, and count the chips. A
   * failure makes the device unavailable. Without it, there is one chip. */
  oar_status (*open)(void* self, int32_t* count);
  const oar_plugin_memory* memory;   /* may be NULL for OAR_DEVICE_CPU: handles are addresses */
  const oar_plugin_streams* streams; /* NULL if `run` returns only when its work is done */
  const oar_plugin_provider* providers;
  size_t provider_count;
  /* Optional. If a finished kernel has met a fault, fills in one, forgets it and returns 1; else
   * returns 0. It is called before each kernel and after each wait, so it must not block. */
  int32_t (*take_fault)(void* self, int32_t id, oar_plugin_fault* fault);
  /* Optional. What a chip is, such as its model, for `oarlock info`. The text must last. */
  const char* (*chip_name)(void* self, int32_t id);
} oar_plugin_device;

typedef struct oar_plugin {
  size_t struct_size;
  int32_t abi_major; /* OAR_PLUGIN_ABI_MAJOR */
  int32_t abi_minor; /* OAR_PLUGIN_ABI_MINOR */
  const oar_plugin_device* devices;
  size_t device_count;
} oar_plugin;

/* It lasts as long as the process. */
typedef struct oar_plugin_host {
  size_t struct_size;
  int32_t abi_major;
  int32_t abi_minor;
  /* Copies the reason for the failure that this thread is about to return. The host puts the op's
   * and the device's names in front. */
  void (*set_error)(const char* message);
} oar_plugin_host;

/* The one function that a plug-in exports. It should only return its tables, or NULL to fail. */
OAR_API const oar_plugin* oar_plugin_entry(const oar_plugin_host* host);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif /* OARLOCK_PLUGIN_H_ */

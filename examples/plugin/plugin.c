/* An Oarlock device over the SDK in sdk/acme.h. docs/plugins.md walks through this file. */
#include <acme.h>
#include <oarlock/plugin.h>

/* There is one chip and no state, so `self` and `id` go unused. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

static const oar_plugin_host* oarlock;

static oar_status fail(oar_status status, const char* reason) {
  oarlock->set_error(reason);
  return status;
}

static oar_status translate(acme_status status) {
  switch (status) {
    case ACME_OK: return OAR_OK;
    case ACME_NO_MEMORY: return fail(OAR_OUT_OF_MEMORY, acme_status_text(status));
    case ACME_OUT_OF_BOUNDS: return fail(OAR_INVALID_ARGUMENT, acme_status_text(status));
    default: return fail(OAR_DEVICE_ERROR, acme_status_text(status));
  }
}

static int is(oar_dtype a, oar_dtype b) { return a.code == b.code && a.bits == b.bits; }

/* A tensor's `data` is a handle that `allocate` gave, and never an address. */
static acme_array array_of(const oar_tensor* tensor) {
  if (tensor == NULL) return (acme_array){NULL, 0, ACME_F32};
  return (acme_array){tensor->data, tensor->byte_offset,
                      is(tensor->dtype, OAR_F16) ? ACME_F16 : ACME_F32};
}

/* ---- Memory ---- */

static oar_status allocate(void* self, int32_t id, size_t bytes, void** handle) {
  acme_buffer* buffer = NULL;
  const oar_status status = translate(acme_malloc(bytes, &buffer));
  *handle = buffer;
  return status;
}

static oar_status release(void* self, int32_t id, void* handle) {
  acme_free(handle);
  return OAR_OK;
}

static oar_status upload(void* self, int32_t id, void* stream, const void* host, void* handle,
                         uint64_t offset, size_t bytes) {
  return translate(acme_write(stream, handle, offset, host, bytes));
}

static oar_status download(void* self, int32_t id, void* stream, void* handle, uint64_t offset,
                           size_t bytes, void* host) {
  return translate(acme_read(stream, handle, offset, host, bytes));
}

static oar_status copy_tensor(void* self, int32_t id, void* stream, const oar_tensor* from,
                              const oar_tensor* to) {
  return translate(acme_copy_strided(stream, to->ndim, to->shape, to->dtype.bits / 8,
                                     array_of(from), from->strides, array_of(to), to->strides));
}

/* ---- Streams and events ---- */

static oar_status create_stream(void* self, int32_t id, void** stream) {
  acme_stream* created = NULL;
  const oar_status status = translate(acme_stream_create(&created));
  *stream = created;
  return status;
}

static oar_status destroy_stream(void* self, int32_t id, void* stream) {
  acme_stream_destroy(stream);
  return OAR_OK;
}

static oar_status synchronize(void* self, int32_t id, void* stream) {
  return translate(acme_stream_synchronize(stream));
}

static oar_status synchronize_all(void* self, int32_t id) {
  return translate(acme_device_synchronize());
}

static oar_status record_event(void* self, int32_t id, void* stream, void** event) {
  acme_event* recorded = NULL;
  const oar_status status = translate(acme_event_record(stream, &recorded));
  *event = recorded;
  return status;
}

static oar_status wait_event(void* self, int32_t id, void* stream, void* event) {
  return translate(acme_stream_wait(stream, event));
}

static oar_status destroy_event(void* self, int32_t id, void* event) {
  acme_event_destroy(event);
  return OAR_OK;
}

/* ---- Kernels ---- */

/* The host answers a declined layout with dense copies, and asks again. */
static oar_status supports(void* self, const oar_plugin_call* call) {
  const oar_loop* loop = call->loop;
  for (int i = 0; i < call->input_count + call->output_count; ++i) {
    const oar_tensor* tensor = call->operands[i];
    if (tensor == NULL) continue;
    if (!is(tensor->dtype, OAR_F32) && !is(tensor->dtype, OAR_F16)) {
      return fail(OAR_UNSUPPORTED, "expected float32 or float16 for every tensor");
    }
    /* A reduced loss, and its upstream gradient, are one element that the loop does not walk. */
    const int is_loss = i == (call->primary == 0 ? call->input_count : 0);
    const oar_loss_options* options = call->options;
    if (is_loss && options != NULL && options->reduction != OAR_REDUCTION_NONE) continue;
    if (loop->count > 1 && (loop->rank != 1 || loop->strides[i].outer[0] != 1)) {
      return fail(OAR_UNSUPPORTED, "expected dense tensors");
    }
  }
  return OAR_OK;
}

/* Operands: x; y. */
static oar_status activation(void* self, const oar_plugin_call* call) {
  const acme_activation_kind* kind = call->kernel_data;
  return translate(acme_activation(call->stream, *kind, call->loop->count,
                                   array_of(call->operands[0]), array_of(call->operands[1])));
}

/* In both ops, x is the primary operand, and the target and the weight follow it. */
static acme_bce describe_bce(const oar_plugin_call* call) {
  static const acme_reduction reductions[] = {[OAR_REDUCTION_NONE] = ACME_REDUCE_NONE,
                                              [OAR_REDUCTION_SUM] = ACME_REDUCE_SUM,
                                              [OAR_REDUCTION_MEAN] = ACME_REDUCE_MEAN};
  const oar_loss_options* options = call->options;
  const oar_tensor* const* inputs = call->operands + call->primary;
  return (acme_bce){.count = call->loop->count,
                    .reduction = reductions[options->reduction],
                    .x = array_of(inputs[0]),
                    .target = array_of(inputs[1]),
                    .weight = array_of(inputs[2]),
                    .tag = call->op_id * 2 + call->primary}; /* for take_fault */
}

static size_t bce_workspace(void* self, const oar_plugin_call* call) {
  const acme_bce bce = describe_bce(call);
  return acme_bce_forward_workspace(&bce);
}

/* Operands: x, target, weight; loss, grad_x. */
static oar_status bce_forward(void* self, const oar_plugin_call* call) {
  const acme_bce bce = describe_bce(call);
  const acme_array none = array_of(NULL);
  acme_status status = ACME_OK;
  /* The gradient comes first, since the loss may overwrite an input. */
  if (call->operands[4] != NULL) {
    status = acme_bce_backward(call->stream, &bce, none, array_of(call->operands[4]), none);
  }
  if (status != ACME_OK) return translate(status);
  const acme_array workspace = {call->workspace, call->workspace_offset, ACME_F32};
  return translate(acme_bce_forward(call->stream, &bce, workspace, array_of(call->operands[3])));
}

/* Operands: upstream, x, target, weight; grad_x, grad_target. */
static oar_status bce_backward(void* self, const oar_plugin_call* call) {
  const acme_bce bce = describe_bce(call);
  return translate(acme_bce_backward(call->stream, &bce, array_of(call->operands[0]),
                                     array_of(call->operands[4]), array_of(call->operands[5])));
}

static int32_t take_fault(void* self, int32_t id, oar_plugin_fault* fault) {
  acme_range_error error;
  if (!acme_poll_range_error(&error)) return 0;
  fault->op_id = error.tag / 2;
  fault->operand = error.tag % 2 + error.in_target;
  fault->offset = error.index;
  fault->real = error.value;
  return 1;
}

/* ---- The tables ---- */

static const acme_activation_kind kinds[] = {ACME_RELU, ACME_TANH, ACME_SIGMOID};

/* A kernel for float32 and one for float16, whose DLPack code is 2. */
#define KERNEL(op, bits, data, run, workspace) \
  { sizeof(oar_plugin_kernel), op, {2, bits, 1}, OAR_LOOP_MAP, data, run, supports, workspace }
#define KERNELS(op, ...) KERNEL(op, 32, __VA_ARGS__), KERNEL(op, 16, __VA_ARGS__)

static const oar_plugin_kernel kernels[] = {
    KERNELS("relu", &kinds[0], activation, NULL),
    KERNELS("tanh", &kinds[1], activation, NULL),
    KERNELS("sigmoid", &kinds[2], activation, NULL),
    KERNELS("binary_cross_entropy", NULL, bce_forward, bce_workspace),
    KERNELS("binary_cross_entropy_grad", NULL, bce_backward, NULL),
};

static const oar_plugin_provider provider = {.struct_size = sizeof provider,
                                             .name = "sdk",
                                             .kernels = kernels,
                                             .kernel_count = sizeof kernels / sizeof kernels[0]};

static const oar_plugin_memory memory = {.struct_size = sizeof memory,
                                         .allocate = allocate,
                                         .free = release,
                                         .upload = upload,
                                         .download = download,
                                         .copy_tensor = copy_tensor};

static const oar_plugin_streams streams = {.struct_size = sizeof streams,
                                           .create = create_stream,
                                           .destroy = destroy_stream,
                                           .synchronize = synchronize,
                                           .synchronize_all = synchronize_all,
                                           .record_event = record_event,
                                           .wait_event = wait_event,
                                           .destroy_event = destroy_event};

static const oar_plugin_device device = {.struct_size = sizeof device,
                                         .name = "acme",
                                         .description = "an imaginary accelerator",
                                         .memory_type = OAR_MEMORY_PRIVATE,
                                         .memory = &memory,
                                         .streams = &streams,
                                         .providers = &provider,
                                         .provider_count = 1,
                                         .take_fault = take_fault};

static const oar_plugin plugin = {.struct_size = sizeof plugin,
                                  .abi_major = OAR_PLUGIN_ABI_MAJOR,
                                  .abi_minor = OAR_PLUGIN_ABI_MINOR,
                                  .devices = &device,
                                  .device_count = 1};

const oar_plugin* oar_plugin_entry(const oar_plugin_host* host) {
  oarlock = host;
  return &plugin;
}

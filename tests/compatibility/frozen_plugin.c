/* A plug-in of version 1.0, which every later Oarlock must run. It fills in every table, and reads
 * a call's loop, options, workspace and stream. */
#include <math.h>
#include <oarlock/plugin.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

static const oar_plugin_host* oarlock;
static char the_stream;
static oar_plugin_fault pending; /* a struct_size of 0: none */

static oar_status allocate(void* self, int32_t id, size_t bytes, void** handle) {
  *handle = malloc(bytes);
  return *handle != NULL ? OAR_OK : OAR_OUT_OF_MEMORY;
}

static oar_status release(void* self, int32_t id, void* handle) {
  free(handle);
  return OAR_OK;
}

static oar_status upload(void* self, int32_t id, void* stream, const void* host, void* handle,
                         uint64_t offset, size_t bytes) {
  memcpy((char*)handle + offset, host, bytes);
  return OAR_OK;
}

static oar_status download(void* self, int32_t id, void* stream, void* handle, uint64_t offset,
                           size_t bytes, void* host) {
  memcpy(host, (char*)handle + offset, bytes);
  return OAR_OK;
}

static oar_status create(void* self, int32_t id, void** stream) {
  *stream = &the_stream;
  return OAR_OK;
}

static oar_status record(void* self, int32_t id, void* stream, void** event) {
  return create(self, id, event);
}

/* Work is done at once, so there is nothing to wait for or to destroy. */
static oar_status done(void* self, int32_t id) { return OAR_OK; }
static oar_status done_with(void* self, int32_t id, void* object) { return OAR_OK; }
static oar_status done_waiting(void* self, int32_t id, void* stream, void* event) { return OAR_OK; }

static float* element(const oar_plugin_call* call, int operand, int64_t i) {
  const oar_tensor* tensor = call->operands[operand];
  float* at = (float*)((char*)tensor->data + tensor->byte_offset);
  for (int d = call->loop->rank - 1; d >= 0; i /= call->loop->sizes[d--]) {
    at += i % call->loop->sizes[d] * call->loop->strides[operand].outer[d];
  }
  return at;
}

static oar_status supports(void* self, const oar_plugin_call* call) {
  if (call->operands[1]->dtype.code == OAR_F32.code && call->operands[1]->dtype.bits == 32) {
    return OAR_OK;
  }
  oarlock->set_error("expected a float32 target");
  return OAR_UNSUPPORTED;
}

static size_t workspace_bytes(void* self, const oar_plugin_call* call) { return sizeof(double); }

/* Operands: x, target; loss, grad_x. */
static oar_status hinge_loss(void* self, const oar_plugin_call* call) {
  if (call->workspace_bytes < sizeof(double) || (call->stream && call->stream != &the_stream)) {
    return OAR_INTERNAL_ERROR;
  }
  const int64_t reduction = ((const oar_loss_options*)call->options)->reduction;
  const double divisor = reduction == OAR_REDUCTION_MEAN ? (double)call->loop->count : 1;
  double* sum = (double*)((char*)call->workspace + call->workspace_offset);
  *sum = 0;
  for (int64_t i = 0; i < call->loop->count; ++i) {
    const float* label = element(call, 1, i);
    double sign = 2.0 * *label - 1;
    if (*label != 0 && *label != 1) {
      pending = (oar_plugin_fault){
          sizeof pending, call->op_id, 1, label - element(call, 1, 0), 0, *label, 0};
      sign = NAN;
    }
    const double shortfall = 1 - sign * *element(call, 0, i);
    const double loss = shortfall <= 0 ? 0 : shortfall;
    if (call->operands[3]) *element(call, 3, i) = (float)(loss > 0 ? -sign / divisor : loss);
    if (reduction == OAR_REDUCTION_NONE) *element(call, 2, i) = (float)loss;
    *sum += loss;
  }
  const oar_tensor* total = call->operands[2];
  if (reduction != OAR_REDUCTION_NONE) {
    *(float*)((char*)total->data + total->byte_offset) = (float)(*sum / divisor);
  }
  return OAR_OK;
}

static int32_t take_fault(void* self, int32_t id, oar_plugin_fault* fault) {
  if (pending.struct_size == 0) return 0;
  *fault = pending;
  pending.struct_size = 0;
  return 1;
}

static oar_status open_device(void* self, int32_t* count) {
  *count = 2;
  return OAR_OK;
}

static const oar_plugin_kernel kernel = {sizeof kernel, "hinge_loss", {2, 32, 1}, OAR_LOOP_MAP,
                                         NULL,          hinge_loss,   supports,   workspace_bytes};
static const oar_plugin_provider provider = {sizeof provider, "plain", &kernel, 1, NULL};
static const oar_plugin_memory memory = {sizeof memory, allocate, release, upload, download, NULL};
static const oar_plugin_streams streams = {sizeof streams, create, done_with,    done_with,
                                           done,           record, done_waiting, done_with};
static const oar_plugin_device device = {
    sizeof device, "frozen",    "version 1.0", OAR_MEMORY_PRIVATE,
    NULL,          open_device, &memory,       &streams,
    &provider,     1,           take_fault,    NULL};
static const oar_plugin plugin = {sizeof plugin, OAR_PLUGIN_ABI_MAJOR, OAR_PLUGIN_ABI_MINOR,
                                  &device, 1};

const oar_plugin* oar_plugin_entry(const oar_plugin_host* host) {
  oarlock = host;
  return &plugin;
}

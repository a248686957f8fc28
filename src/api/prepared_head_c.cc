// The C entry points of a prepared head.
#include "api/prepared_head.h"
#include "api/status.h"
#include "base/error.h"
#include "ops/options.h"

struct oar_prepared_head : oar::PreparedHead {
  using PreparedHead::PreparedHead;
};

namespace {

template <class Body>
oar_status named(const char* name, Body body) {
  return oar::guarded([&] {
    try {
      body();
    } catch (const oar::Error& error) {
      oar::fail(error.status(), "prepared_head_", name, ": ", error.what());
    }
  });
}

template <class T>
T& required(const char* argument, T* pointer) {
  if (pointer != nullptr) return *pointer;
  oar::fail(OAR_INVALID_ARGUMENT, argument, ": expected an address, got a null pointer");
}

}  // namespace

oar_status oar_prepared_head_create(const oar_executor* executor, const oar_tensor* linear_weight,
                                    const oar_tensor* linear_bias, const oar_tensor* calibration,
                                    const oar_prepared_head_options* options,
                                    oar_prepared_head** head) {
  return named("create", [&] {
    oar_prepared_head*& made = required("head", head);
    made = new oar_prepared_head(executor, linear_weight, linear_bias, calibration, options);
  });
}

void oar_prepared_head_destroy(oar_prepared_head* head) { delete head; }

oar_status oar_prepared_head_top_k(const oar_prepared_head* head, const oar_executor* executor,
                                   const oar_tensor* input, const oar_tensor* values,
                                   const oar_tensor* indices, const oar_top_k_options* options) {
  return named("top_k",
               [&] { required("head", head).top_k(executor, input, values, indices, options); });
}

oar_status oar_prepared_head_sample(const oar_prepared_head* head, const oar_executor* executor,
                                    const oar_tensor* input, const oar_tensor* indices,
                                    const oar_sample_options* options) {
  return named("sample", [&] { required("head", head).sample(executor, input, indices, options); });
}

oar_status oar_prepared_head_logits(const oar_prepared_head* head, const oar_executor* executor,
                                    const oar_tensor* input, const oar_tensor* logits) {
  return named("logits", [&] { required("head", head).logits(executor, input, logits); });
}

oar_status oar_prepared_head_get_stats(const oar_prepared_head* head,
                                       oar_prepared_head_stats* stats) {
  return named("get_stats", [&] {
    oar_prepared_head_stats checked = OAR_PREPARED_HEAD_STATS_INIT;
    oar::import_sized_struct(&required("stats", stats), "stats", sizeof checked, sizeof checked,
                             &checked);
    *stats = required("head", head).stats();
  });
}

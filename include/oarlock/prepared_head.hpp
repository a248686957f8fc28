// An output layer made ready for decoding. <oarlock/prepared_head.h> describes the tensors. Every
// failure throws oarlock::Error.
#ifndef OARLOCK_PREPARED_HEAD_HPP_
#define OARLOCK_PREPARED_HEAD_HPP_

#include <oarlock/prepared_head.h>

#include <memory>
#include <oarlock/decoding.hpp>

namespace oarlock {

struct PreparedHeadOptions {
  ConstTensor linear_bias = {};
  ConstTensor calibration = {};
  double logit_scale = 1;
  double softcap = 0;                      // 0: none
  const oar_executor* executor = nullptr;  // must outlive the head; null: Oarlock's thread pool
};

// The elements of the weight and of the bias must outlive it, and the weight's must not change.
class PreparedHead {
 public:
  explicit PreparedHead(const ConstTensor& linear_weight, const PreparedHeadOptions& options = {})
      : executor_(options.executor) {
    const oar_prepared_head_options given = {sizeof given, options.logit_scale, options.softcap};
    oar_prepared_head* head = nullptr;
    detail::check(oar_prepared_head_create(executor_, View(linear_weight).get(),
                                           View(options.linear_bias).get(),
                                           View(options.calibration).get(), &given, &head));
    head_.reset(head);
  }

  void top_k(const ConstTensor& input, const Tensor& values, const Tensor& indices,
             const TopKOptions& options = {}) const {
    const oar_top_k_options given = detail::to_c(options);
    detail::check(oar_prepared_head_top_k(head_.get(), executor_, View(input).get(),
                                          View(values).get(), View(indices).get(), &given));
  }

  void sample(const ConstTensor& input, const Tensor& indices,
              const SampleOptions& options = {}) const {
    if (View(options.seed_tensor).get() != nullptr) {
      throw Error(OAR_INVALID_ARGUMENT,
                  "prepared_head_sample: seed_tensor: expected none, got a tensor; use seed");
    }
    const oar_sample_options given = detail::to_c(options);
    detail::check(oar_prepared_head_sample(head_.get(), executor_, View(input).get(),
                                           View(indices).get(), &given));
  }

  void logits(const ConstTensor& input, const Tensor& logits) const {
    detail::check(
        oar_prepared_head_logits(head_.get(), executor_, View(input).get(), View(logits).get()));
  }

  oar_prepared_head_stats stats() const {
    oar_prepared_head_stats stats = OAR_PREPARED_HEAD_STATS_INIT;
    detail::check(oar_prepared_head_get_stats(head_.get(), &stats));
    return stats;
  }

 private:
  // A tensor as C takes it, for the length of one call.
  class View {
   public:
    explicit View(const ConstTensor& tensor) : view_(detail::Access::to_c(tensor)) {}
    const oar_tensor* get() const { return view_ ? &*view_ : nullptr; }

   private:
    std::optional<oar_tensor> view_;
  };

  const oar_executor* executor_;
  std::unique_ptr<oar_prepared_head, void (*)(oar_prepared_head*)> head_ = {
      nullptr, oar_prepared_head_destroy};
};

}  // namespace oarlock

#endif  // OARLOCK_PREPARED_HEAD_HPP_

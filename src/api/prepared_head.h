// A prepared head as C and Python see it: the checks of its arguments, and the ops that finish each
// call. The logits come from backends/cpu/prepared.
#pragma once

#include <oarlock/prepared_head.h>

#include "backends/cpu/prepared/scorer.h"
#include "base/tensor.h"

namespace oar {

// Errors name the argument. The caller puts its own name in front.
class PreparedHead {
 public:
  PreparedHead(const oar_executor* executor, const oar_tensor* weight, const oar_tensor* bias,
               const oar_tensor* calibration, const oar_prepared_head_options* options);

  // What a front end must allocate. Each checks its arguments.
  struct Result {
    DType dtype;  // of logits and values
    Dims shape;
  };
  Result top_k_result(const oar_tensor* input, const oar_top_k_options* options) const;
  Result sample_result(const oar_tensor* input) const;
  Result logits_result(const oar_tensor* input) const;

  void top_k(const oar_executor* executor, const oar_tensor* input, const oar_tensor* values,
             const oar_tensor* indices, const oar_top_k_options* options) const;
  void sample(const oar_executor* executor, const oar_tensor* input, const oar_tensor* indices,
              const oar_sample_options* options) const;
  void logits(const oar_executor* executor, const oar_tensor* input,
              const oar_tensor* logits) const;

  // Logits in which a class may be -inf if it cannot change the result of `sample` with these
  // options. That holds even after any change to the logits of the `adjusted` classes, such as a
  // repetition penalty makes. Those are int64, [..., n].
  void logits_to_sample(const oar_executor* executor, const oar_tensor* input,
                        const oar_tensor* adjusted, const oar_tensor* logits,
                        const oar_sample_options* options) const;

  oar_prepared_head_stats stats() const { return scorer_->stats(); }

 private:
  Tensor import_states(const oar_tensor* source, std::string_view name) const;
  Tensor import_output(const oar_tensor* source, std::string_view name, DType dtype,
                       const Dims& shape, const Tensor& input) const;
  cpu::prepared::Need need_of(const oar_sample_options& options) const;
  void write_logits(const oar_executor* executor, const oar_tensor* input,
                    const cpu::prepared::Need& need, std::span<const int64_t> adjusted,
                    const oar_tensor* logits) const;
  template <class Visit>
  void for_each_row(const oar_executor& executor, const Tensor& input, cpu::prepared::Need need,
                    Visit visit) const;

  int64_t classes() const { return weight_.shape[0]; }
  int64_t width() const { return weight_.shape[1]; }

  Tensor weight_;
  std::optional<Tensor> bias_;
  std::unique_ptr<cpu::prepared::Scorer> scorer_;
};

}  // namespace oar

#include "backends/cpu/prepared/scorer.h"

#include <atomic>

#include "backends/cpu/prepared/candidates.h"
#include "backends/cpu/prepared/dense.h"
#include "backends/cpu/prepared/screen.h"

namespace oar::cpu::prepared {
namespace {

// With more tokens the dense product no longer waits for memory, and a screen saves nothing.
constexpr int64_t kMostScreenedTokens = 8;
// A screen that fails adds about half to the time of a call, so it is tried again only this often.
constexpr int kCallsBetweenTries = 32;

class ScreeningScorer final : public Scorer {
 public:
  ScreeningScorer(const Kernels& kernels, const oar_executor& executor, const Layer& layer,
                  const MatrixView& calibration)
      : kernels_(kernels), layer_(layer) {
    if (Screen::covers(layer))
      screen_ = std::make_unique<Screen>(kernels, executor, layer, calibration);
  }

  void score(const oar_executor& executor, const MatrixView& input, const Need& need,
             std::span<const int64_t> adjusted, const MatrixView& logits) const override {
    tokens_ += input.rows;
    if (!should_screen(input, need) || !screen(executor, input, need, adjusted, logits)) {
      score_all(kernels_, executor, layer_, input, logits);
    }
  }

  oar_prepared_head_stats stats() const override {
    const auto bytes = static_cast<int64_t>(screen_ ? screen_->bytes() : 0);
    return {sizeof(oar_prepared_head_stats), bytes, tokens_, screened_tokens_, rescored_rows_};
  }

 private:
  // The most rows for each token that are worth scoring one by one. That costs about twice what the
  // dense head pays for a row, and far more if a row's elements are in different cache lines.
  int64_t row_limit(int64_t tokens) const {
    const int64_t cost = std::abs(layer_.weight.column_stride) <= 1 ? 4 : 32;
    return layer_.classes() / cost / tokens;
  }

  bool should_screen(const MatrixView& input, const Need& need) const {
    if (!screen_ || need.kind == Need::Kind::kAll || input.dtype == DType::kF64) return false;
    if (input.rows == 0 || input.rows > kMostScreenedTokens) return false;
    // Several times k rows are scored, however good the bounds are.
    if (need.k > row_limit(input.rows) / 8) return false;
    if (calls_to_skip_ <= 0) return true;
    --calls_to_skip_;
    return false;
  }

  bool screen(const oar_executor& executor, const MatrixView& input, const Need& need,
              std::span<const int64_t> adjusted, const MatrixView& logits) const {
    if (!screen_->bound(executor, input, logits)) return false;
    const size_t each = adjusted.size() / input.rows;
    const int64_t limit = row_limit(1);
    int64_t rescored = 0;
    for (int64_t token = 0; token < input.rows; ++token) {
      Candidates candidates(kernels_, executor, layer_, input.row_range(token, 1),
                            reinterpret_cast<float*>(logits.at(token, 0)), limit - rescored);
      if (!candidates.resolve(need, need.first_row + token, adjusted.subspan(token * each, each))) {
        // One odd token among good ones is no reason to stop screening.
        if (!last_try_worked_.exchange(false)) calls_to_skip_ = kCallsBetweenTries;
        return false;
      }
      rescored += candidates.scored();
    }
    last_try_worked_ = true;
    screened_tokens_ += input.rows;
    rescored_rows_ += rescored;
    return true;
  }

  const Kernels& kernels_;
  Layer layer_;
  std::unique_ptr<Screen> screen_;  // null for a layer that it does not cover
  mutable std::atomic<bool> last_try_worked_ = false;
  mutable std::atomic<int> calls_to_skip_ = 0;
  mutable std::atomic<int64_t> tokens_ = 0;
  mutable std::atomic<int64_t> screened_tokens_ = 0;
  mutable std::atomic<int64_t> rescored_rows_ = 0;
};

}  // namespace

std::unique_ptr<Scorer> make_scorer(std::string_view provider, const oar_executor& executor,
                                    const Layer& layer, const MatrixView& calibration) {
  const auto target = std::ranges::find(kTargets, provider, &Target::name) - kTargets.begin();
  return std::make_unique<ScreeningScorer>(kKernels[target](), executor, layer, calibration);
}

}  // namespace oar::cpu::prepared

// Each search has two steps. It scores the few classes with the highest bounds, whose true logits
// give a threshold close to the final one. It then scores every class whose bound reaches that.
#include "backends/cpu/prepared/candidates.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/prepared/dense.h"
#include "backends/cpu/tasks.h"

namespace oar::cpu::prepared {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLowest = std::numeric_limits<float>::lowest();
constexpr int64_t kSpareClasses = 16;

// NaN ranks first, both as a bound and in `top_k`.
float rank_of(float value) { return std::isnan(value) ? kInfinity : value; }

}  // namespace

bool Candidates::resolve(const Need& need, int64_t row_number, std::span<const int64_t> adjusted) {
  const FloatMode mode(Subnormals::kKeep);
  std::vector<int64_t> distinct(adjusted.begin(), adjusted.end());
  std::ranges::sort(distinct);
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  score(distinct);
  adjusted_ = classes_.size();

  if (!score_largest(need.kind == Need::Kind::kLargest ? need.k : 1)) return false;
  // If the largest logit is infinite or NaN, the classes that tie with it decide the result.
  const float top = kth_largest(1);
  if (std::isfinite(top)) {
    if (need.kind == Need::Kind::kNearTop && !score_from(top - need.gap * (1 + 0x1p-20))) {
      return false;
    }
    if (need.kind == Need::Kind::kDraw && !score_draw(need, row_number, top)) return false;
  }
  std::fill_n(row_, layer_.classes(), -kInfinity);
  for (size_t i = 0; i < classes_.size(); ++i) row_[classes_[i]] = logits_[i];
  return true;
}

bool Candidates::score_largest(int64_t k) {
  score(most_promising(2 * k + kSpareClasses));
  return score_from(kth_largest(k));
}

// The draw is the class with the highest (logit - top) / temperature + noise. Bounds on the logits
// give bounds on that, so the row is replaced with those and searched as before.
bool Candidates::score_draw(const Need& need, int64_t row_number, float top) {
  constexpr int64_t kChunk = 1024;
  const auto inverse = static_cast<float>(1 / need.temperature);
  const Work work = {ceil_div(layer_.classes(), kChunk), 4 * kChunk, Subnormals::kKeep};
  sum_over_tasks(executor_, work, [&](int64_t begin, int64_t end) {
    std::array<float, kChunk> noise;
    for (int64_t first = begin * kChunk; first < end * kChunk; first += kChunk) {
      const int64_t count = std::min(kChunk, layer_.classes() - first);
      kernels_.write_noise(need.seed, row_number, first, count, noise.data());
      float* const bounds = row_ + first;
      for (int64_t i = 0; i < count; ++i) bounds[i] = (bounds[i] - top) * inverse + noise[i];
    }
    return 0.0;
  });

  score(most_promising(kSpareClasses));
  double best = -kInfinity;
  for (size_t i = adjusted_; i < classes_.size(); ++i) {
    float noise = 0;
    kernels_.write_noise(need.seed, row_number, classes_[i], 1, &noise);
    best = std::max(best, (static_cast<double>(logits_[i]) - top) / need.temperature + noise);
  }
  // The noise spans less than 41, so no term of a winner's key is larger than that. The margin is
  // several times the noise's own error plus the rounding of such terms.
  return score_from(best - 0x1p-11);
}

float Candidates::kth_largest(int64_t k) const {
  std::vector<float> ranks;
  for (size_t i = adjusted_; i < logits_.size(); ++i) ranks.push_back(rank_of(logits_[i]));
  if (std::ssize(ranks) < k) return -kInfinity;
  std::ranges::nth_element(ranks, ranks.begin() + (k - 1), std::greater());
  return ranks[k - 1];
}

std::vector<int64_t> Candidates::most_promising(int64_t count) const {
  const int64_t end = layer_.classes();
  std::vector<int64_t> found;
  float least = kLowest;
  const auto keep_best = [&] {
    const auto rank = [&](int64_t index) { return rank_of(row_[index]); };
    std::ranges::nth_element(found, found.begin() + (count - 1), std::greater(), rank);
    found.resize(count);
    least = std::nextafter(rank(found.back()), kInfinity);
  };
  for (int64_t i = 0; least < kInfinity; ++i) {
    i = kernels_.first_not_below(row_, i, end, least);
    if (i == end) break;
    found.push_back(i);
    if (std::ssize(found) == 2 * count) keep_best();
  }
  if (std::ssize(found) > count) keep_best();
  return found;
}

bool Candidates::score_from(double least) {
  // A class whose bound is -inf has that logit, so it needs no scoring even if it is in the result.
  const float rounded_down =
      least <= kLowest ? kLowest
                       : std::max(std::nextafter(static_cast<float>(least), -kInfinity), kLowest);
  const int64_t end = layer_.classes();
  std::vector<int64_t> found;
  for (int64_t i = 0; (i = kernels_.first_not_below(row_, i, end, rounded_down)) < end; ++i) {
    found.push_back(i);
    if (std::ssize(classes_) + std::ssize(found) > limit_ + static_cast<int64_t>(adjusted_)) {
      return false;
    }
  }
  score(found);
  return true;
}

void Candidates::score(const std::vector<int64_t>& classes) {
  if (classes.empty()) return;
  const size_t done = classes_.size();
  classes_.insert(classes_.end(), classes.begin(), classes.end());
  logits_.resize(classes_.size());
  score_some(kernels_, executor_, layer_, token_, classes, logits_.data() + done);
  for (const int64_t index : classes) row_[index] = -kInfinity;
}

}  // namespace oar::cpu::prepared

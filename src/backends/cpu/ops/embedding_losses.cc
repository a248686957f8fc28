// The cosine and triplet losses. Each serves its _grad op too.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/ops/embedding_losses.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>
#include <oarlock/ranking_loss_options.h>

#if OAR_BUILDS_TARGET
#include <cmath>
#include <limits>

#include "backends/cpu/rows/row_loss-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

template <class T>
HWY_INLINE Vec<T> square_root(Vec<T> x) {
  return hn::Sqrt(x.raw);
}

#include "formulas/losses/ranking_losses.inc"

// Each task makes a Worker and gives it whole tiles. Embeddings are short, so no row is split.
template <class Worker>
oar_status run_whole_rows(const KernelCall& call) {
  const FloatMode mode(Subnormals::kKeep);
  const RowLoss op(call);
  const Tiling tiling(call, kUsualShortestAlong);
  const Work work = {tiling.tiles(), tiling.tile_elements(), Subnormals::kKeep};
  return op.finish(sum_over_tasks(call.executor, work, [&](int64_t begin, int64_t end) HWY_ATTR {
    Worker worker(call, op);
    double sum = 0;
    for (int64_t index = begin; index < end; ++index) sum += worker.run(tiling.tile(index));
    return sum;
  }));
}

template <class T>
class Cosine {
 public:
  using V = Vec<T>;

  Cosine(const KernelCall& call, const RowLoss& op)
      : op_(op),
        options_(call.arguments.options<oar_cosine_embedding_loss_options>()),
        root_of_eps_(std::sqrt(options_.eps)),
        x_(call, op.x, op.grad_x),
        other_(call, op.x + 1, op.grad_x + 1) {}

  // Returns the rows' part of the sum.
  double run(const Tile& tile) {
    find_scale(tile, x_);
    find_scale(tile, other_);
    RowSums<T, 3> sums(tile);
    const auto terms = [](V x, V x_scale, V other, V other_scale) OAR_LAMBDA {
      const V a = x * x_scale;
      const V b = other * other_scale;
      return Terms<T, 3>{{a * b, a * a, b * b}};
    };
    for (const Panel panel : tile) {
      fold(panel, sums, terms, x_.values.read(panel), x_.scale, other_.values.read(panel),
           other_.scale);
    }
    finish_rows(tile, sums);
    write_gradient(tile, x_, other_);
    write_gradient(tile, other_, x_);
    return op_.write_losses(tile.first_row(), tile.rows(), losses_);
  }

 private:
  struct Side {
    Side(const KernelCall& call, int input, int output)
        : values(call, input), gradient(call, output) {}

    Operand<T> values;
    Operand<T> gradient;
    PerRow<T> scale;
    PerRow<T> own_factor;
  };

  HWY_NOINLINE void find_scale(const Tile& tile, Side& side) const {
    RowMaxima<T> largest(side.scale, tile.rows());
    for (const Panel panel : tile) {
      fold(
          panel, largest, [](V x) OAR_LAMBDA { return abs(x); }, side.values.read(panel));
    }
    side.scale.set(
        tile.rows(),
        [least = root_of_eps_](V x) OAR_LAMBDA { return scale_for_squares(at_least(x, V(least))); },
        side.scale);
  }

  void finish_rows(const Tile& tile, const RowSums<T, 3>& sums) {
    PerRow<T> target;
    PerRow<T> upstream;
    read_rows(op_.call, op_.x + 2, tile, target);
    op_.read_upstream(tile.first_row(), tile.rows(), 1, upstream);
    for (int i = 0; i < tile.rows(); i += V::kLanes) {
      const CosineSums<V> totals = {
          sums[0].vector(i), sums[1].vector(i) + scaled_eps(V(root_of_eps_), x_.scale.vector(i)),
          sums[2].vector(i) + scaled_eps(V(root_of_eps_), other_.scale.vector(i))};
      const CosineRow<V> row =
          cosine_row(totals, target.vector(i), V(options_.margin), upstream.vector(i));
      row.loss.store(&losses_[i]);
      row.cross.store(&cross_[i]);
      row.x_own.store(&x_.own_factor[i]);
      row.other_own.store(&other_.own_factor[i]);
    }
  }

  HWY_NOINLINE void write_gradient(const Tile& tile, Side& own, Side& other) const {
    if (!own.gradient) return;
    for (const Panel panel : tile) {
      const Matrix<T> out = own.gradient.open(panel);
      map(
          panel, out, [](auto... values) OAR_LAMBDA { return cosine_gradient(values...); },
          own.values.read(panel), own.scale, own.own_factor, other.values.read(panel), other.scale,
          cross_);
      own.gradient.commit(panel, out);
    }
  }

  const RowLoss& op_;
  oar_cosine_embedding_loss_options options_;
  double root_of_eps_;
  Side x_;
  Side other_;
  PerRow<T> losses_;
  PerRow<T> cross_;
};

// MinkowskiNorm with its powers out of line. They are slow anyway, and each sweep would hold many
// copies of them.
struct OtherNorm : MinkowskiNorm {
  template <class V>
  HWY_NOINLINE V slope(V difference, V scale) const {
    return MinkowskiNorm::slope(difference, scale);
  }
  template <class V>
  HWY_NOINLINE V term(V difference, V scale) const {
    return MinkowskiNorm::term(difference, scale);
  }
};

template <class T>
class Triplet {
 public:
  using V = Vec<T>;

  Triplet(const KernelCall& call, const RowLoss& op)
      : op_(op),
        options_(call.arguments.options<oar_triplet_margin_loss_options>()),
        anchor_(call, op.x),
        positive_(call, op.x + 1),
        negative_(call, op.x + 2),
        grad_anchor_(call, op.grad_x),
        grad_positive_(call, op.grad_x + 1),
        grad_negative_(call, op.grad_x + 2) {
    const int64_t used = std::clamp<int64_t>(call.loop->axis_size, kMaxTileRows, kMaxTransfer);
    std::fill_n(zeros_.data(), used, T{0});
  }

  // Returns the rows' part of the sum.
  double run(const Tile& tile) {
    if (options_.p == 1) return run(tile, ManhattanNorm{});
    return options_.p == 2 ? run(tile, EuclideanNorm{}) : run(tile, OtherNorm{{options_.p}});
  }

 private:
  // One side of the triangle, whose differences are from - to + eps.
  struct Edge {
    Operand<T>& from;
    Operand<T>& to;
    PerRow<T> scale = {};
    PerRow<T> distance = {};
    PerRow<T> factor = {};  // the distance's gain, and then its factor in the gradients

    HWY_INLINE Distance<V> at(int row) const { return {distance.vector(row), factor.vector(row)}; }
  };

  template <class Norm>
  double run(const Tile& tile, Norm norm) {
    const bool swaps = options_.swap != 0;
    Edge near = {anchor_, positive_};
    Edge far = {anchor_, negative_};
    Edge swapped = {positive_, negative_};
    measure(tile, norm, near);
    measure(tile, norm, far);
    if (swaps) measure(tile, norm, swapped);

    PerRow<T> losses;
    PerRow<T> upstream;
    op_.read_upstream(tile.first_row(), tile.rows(), 1, upstream);
    for (int i = 0; i < tile.rows(); i += V::kLanes) {
      const TripletRow<V> row = triplet_row(near.at(i), far.at(i), (swaps ? swapped : far).at(i),
                                            swaps, V(options_.margin), upstream.vector(i));
      row.loss.store(&losses[i]);
      row.of_positive.store(&near.factor[i]);
      row.of_negative.store(&far.factor[i]);
      row.of_swapped.store(&swapped.factor[i]);
    }
    write_gradient(tile, norm, anchor_, grad_anchor_, near, &far);
    write_gradient(tile, norm, positive_, grad_positive_, near, swaps ? &swapped : nullptr);
    write_gradient(tile, norm, negative_, grad_negative_, far, swaps ? &swapped : nullptr);
    return op_.write_losses(tile.first_row(), tile.rows(), losses);
  }

  HWY_NOINLINE void find_largest(const Tile& tile, Edge& edge) const {
    RowMaxima<T> largest(edge.scale, tile.rows());
    const auto size = [eps = V(options_.eps)](V a, V b) OAR_LAMBDA { return abs((a - b) + eps); };
    for (const Panel panel : tile) {
      fold(panel, largest, size, edge.from.read(panel), edge.to.read(panel));
    }
  }

  template <class Norm>
  HWY_NOINLINE void measure(const Tile& tile, Norm norm, Edge& edge) const {
    if constexpr (Norm::kScales) {
      find_largest(tile, edge);
      edge.scale.set(
          tile.rows(), [norm](V largest) OAR_LAMBDA { return norm.scale(largest); }, edge.scale);
    } else {
      edge.scale.fill(tile.rows(), 1);
    }
    RowSums<T> sums(tile);
    const auto term = [norm, eps = V(options_.eps)](V a, V b, V scale)
                          OAR_LAMBDA { return norm.term((a - b) + eps, scale); };
    for (const Panel panel : tile) {
      fold(panel, sums, term, edge.from.read(panel), edge.to.read(panel), edge.scale);
    }
    for (int i = 0; i < tile.rows(); i += V::kLanes) {
      const Distance<V> distance = norm.distance(sums[0].vector(i), edge.scale.vector(i));
      distance.value.store(&edge.distance[i]);
      distance.gain.store(&edge.factor[i]);
    }
  }

  // An input's gradient is the sum of what its one or two edges give it.
  template <class Norm>
  HWY_NOINLINE void write_gradient(const Tile& tile, Norm norm, const Operand<T>& input,
                                   Operand<T>& gradient, const Edge& first, const Edge* second) {
    if (!gradient) return;
    for (const Panel panel : tile) {
      const Matrix<T> out = gradient.open(panel);
      for (const Edge* edge : {&first, second}) {
        if (edge == nullptr) continue;
        const auto add = [norm, eps = V(options_.eps), sign = V(&edge->from == &input ? 1 : -1)](
                             V before, V a, V b, V scale, V factor) OAR_LAMBDA {
          return before + pulled(sign * factor, norm.slope((a - b) + eps, scale));
        };
        const Matrix<T> before = edge == &first ? Matrix<T>{zeros_.data(), 0} : out;
        map(panel, out, add, before, edge->from.read(panel), edge->to.read(panel), edge->scale,
            edge->factor);
      }
      gradient.commit(panel, out);
    }
  }

  const RowLoss& op_;
  oar_triplet_margin_loss_options options_;
  Operand<T> anchor_;
  Operand<T> positive_;
  Operand<T> negative_;
  Operand<T> grad_anchor_;
  Operand<T> grad_positive_;
  Operand<T> grad_negative_;
  Buffer<T, kMaxTransfer> zeros_;  // every line of a gradient before its first term
};

void add_embedding_losses(std::vector<Kernel>& kernels) {
  for (const char* op : {"cosine_embedding_loss", "cosine_embedding_loss_grad"}) {
    add_rows(kernels, op, run_whole_rows<Cosine<float>>, run_whole_rows<Cosine<double>>);
  }
  for (const char* op : {"triplet_margin_loss", "triplet_margin_loss_grad"}) {
    add_rows(kernels, op, run_whole_rows<Triplet<float>>, run_whole_rows<Triplet<double>>);
  }
}

}  // namespace
}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#if HWY_ONCE
namespace oar::cpu {
const KernelFamily kEmbeddingLosses = OAR_FOR_EACH_TARGET(add_embedding_losses);
}
#endif

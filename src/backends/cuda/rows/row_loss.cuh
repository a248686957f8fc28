// What the losses with a class axis share: labels, the divisor, the upstream and the reduction.
#pragma once

#include "backends/cuda/primitives/sum.h"
#include "backends/cuda/rows/row.cuh"

namespace oar::cuda {

template <class T>
struct Label {
  int64_t index = -1;  // -1 if the row has no class
  Real<T> weight = 0;  // NaN for a bad label, which spreads it over the row's results
  bool ignored = false;
};

struct Labels {
  View labels = {};
  View weights = {};
  bool may_ignore = false;
  int64_t ignore_index = 0;
  int operand = 0;
  Faults faults = {};

  template <class T>
  OAR_DEVICE Label<T> at(int64_t offset, int64_t classes, bool reports) const {
    const int64_t label = load_integer(labels.data, labels.dtype, offset);
    if (may_ignore && label == ignore_index) return {.ignored = true};
    if (label < 0 || label >= classes) {
      if (reports) report_class(faults, operand, offset, label, classes);
      return {.weight = kNaN};
    }
    return {label, weights ? load_float<T>(weights, label * weights.axis_stride) : T{1}};
  }

  template <class T>
  OAR_DEVICE Label<T> of(const Row& row) const {
    if (!labels || !row.exists()) return {};
    return at<T>(row.offset(labels), row.classes(), row.leads());
  }
};

// `target` and the class weights after it.
Labels labels_of(const Call& call, int target, const int64_t* ignore_index);

// As docs/ops.md defines it for cross-entropy. `tensor` is the operand that may give it.
Divisor find_divisor(Call& call, const Labels& labels, int64_t reduction, double option,
                     int tensor);

struct RowLoss {
  View upstream = {};  // absent: 1
  View loss = {};      // each row's, in the workspace if they are reduced
  bool reduced = false;
  Divisor divisor = {};

  // A forward op's first output is its loss, and a _grad op's first input its upstream.
  static RowLoss start(Call& call, int64_t reduction, const Divisor& divisor);
  // Adds up the rows' losses.
  void finish(Call& call) const;

  // Before and after the mean's division.
  OAR_DEVICE double given_upstream(const Row& row) const {
    return upstream && row.exists() ? load_float<double>(upstream, row.offset(upstream)) : 1;
  }
  template <class T>
  OAR_DEVICE Real<T> upstream_of(const Row& row) const {
    return given_upstream(row) * divisor.factor();
  }

  template <class T>
  OAR_DEVICE void write(const Row& row, Real<T> value) const {
    if (loss && row.leads()) store(loss, reduced ? row.index() : row.offset(loss), value.raw);
  }
};

}  // namespace oar::cuda

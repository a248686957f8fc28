// How row ops cut their work to fit the first-level cache: into tiles of whole rows, and each tile
// into panels of classes.
//
// Vectors run in one of two directions. Along a row, when rows are dense and long. Otherwise across
// rows, one row to a lane, which needs no horizontal step: that suits an inner axis as it lies, and
// short rows once they are transposed. The direction and the panels follow from the row's length
// and stride alone, so a row's result does not depend on the rest of the batch.
#pragma once

#include <algorithm>
#include <cstdint>

#include "layout/loop.h"

namespace oar::cpu {

inline constexpr int kPanelElements = 4096;
inline constexpr int kMaxTileRows = 256;
// A row's last panel takes in a remainder shorter than this, so that it always fills a vector.
inline constexpr int kPanelSlack = 64;

struct Panel {
  bool along;
  int rows;
  int classes;
  int line_stride;  // in a buffer, from row to row (along) or from class to class (across)
  int64_t first_row;
  int64_t first_class;

  bool operator==(const Panel&) const = default;
};

// A range of its panels.
class Tile {
 public:
  struct Iterator {
    const Tile* tile;
    int64_t index;

    Panel operator*() const { return tile->panel(index); }
    void operator++() { ++index; }
    bool operator==(const Iterator&) const = default;
  };

  Tile(const Panel& first, int64_t classes, int64_t panels)
      : first_(first), classes_(classes), panels_(panels) {}

  int rows() const { return first_.rows; }
  int64_t first_row() const { return first_.first_row; }
  int64_t classes() const { return classes_; }
  bool is_along() const { return first_.along; }
  bool has_one_panel() const { return panels_ == 1; }

  Panel panel(int64_t index) const {
    Panel result = first_;
    result.first_class = index * first_.classes;
    if (index + 1 == panels_) result.classes = static_cast<int>(classes_ - result.first_class);
    return result;
  }
  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, panels_}; }

 private:
  Panel first_;
  int64_t classes_;
  int64_t panels_;
};

class Tiling {
 public:
  explicit Tiling(const Loop& loop) : rows_(loop.count), classes_(loop.axis_size) {
    // Below this, a row's horizontal steps cost more than transposing it.
    constexpr int kShortestAlong = 48;
    // Across rows, a panel spans at least a few cache lines of each class.
    constexpr int kFewestAcross = 64;
    constexpr int kWidestVector = 16;
    full_.along = loop.shape == LoopShape::kRows && classes_ >= kShortestAlong;
    const int most_classes = full_.along ? kPanelElements : kPanelElements / kFewestAcross;
    full_.classes = static_cast<int>(std::clamp<int64_t>(classes_, 1, most_classes));
    if (full_.along) {
      panels_ = std::max<int64_t>(ceil_div(classes_ - kPanelSlack, kPanelElements), 1);
      full_.line_stride = static_cast<int>(round_up(full_.classes, kWidestVector));
      full_.rows = kPanelElements / full_.line_stride;
    } else {
      panels_ = ceil_div(classes_, full_.classes);
      full_.rows =
          std::min(kPanelElements / full_.classes / kWidestVector * kWidestVector, kMaxTileRows);
      full_.line_stride = full_.rows;
    }
  }

  int64_t tiles() const { return ceil_div(rows_, full_.rows); }
  int64_t tile_elements() const { return std::min<int64_t>(full_.rows, rows_) * classes_; }

  Tile tile(int64_t index) const {
    Panel first = full_;
    first.first_row = index * full_.rows;
    first.rows = static_cast<int>(std::min<int64_t>(full_.rows, rows_ - first.first_row));
    return {first, classes_, panels_};
  }

 private:
  int64_t rows_;
  int64_t classes_;
  int64_t panels_ = 0;
  Panel full_ = {};
};

}  // namespace oar::cpu

// The pieces in which row ops work: a tile is a few rows, and a panel is as many of a tile's
// classes as fit the first-level cache. tiling.h chooses them.
//
// Vectors run in one of two directions. Along a row, or across rows with one row to a lane, which
// needs no horizontal step.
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

// A range of panels: all those of some rows, or one part of them if the rows are split (parts.h).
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
      : first_(first), classes_(classes), panels_(panels), end_(panels) {}

  Tile part(int index, int parts) const {
    Tile result = *this;
    result.begin_ = panels_ * index / parts;
    result.end_ = panels_ * (index + 1) / parts;
    return result;
  }

  int rows() const { return first_.rows; }
  int64_t first_row() const { return first_.first_row; }
  bool is_along() const { return first_.along; }

  // These describe the whole rows, even in a part.
  int64_t classes() const { return classes_; }
  bool has_one_panel() const { return panels_ == 1; }
  // Whether each row is so long that it has a tile to itself, whatever the batch.
  bool has_one_long_row() const { return panels_ > 1 && first_.classes == kPanelElements; }

  // These describe the part. A result for the whole row is the first part's to write.
  bool is_whole() const { return end_ - begin_ == panels_; }
  bool is_first_part() const { return begin_ == 0; }
  int64_t first_class() const { return begin_ * first_.classes; }
  int64_t own_classes() const {
    return (end_ == panels_ ? classes_ : end_ * first_.classes) - first_class();
  }

  Panel panel(int64_t index) const {
    Panel result = first_;
    result.first_class = index * first_.classes;
    if (index + 1 == panels_) result.classes = static_cast<int>(classes_ - result.first_class);
    return result;
  }
  Iterator begin() const { return {this, begin_}; }
  Iterator end() const { return {this, end_}; }

 private:
  Panel first_;
  int64_t classes_;
  int64_t panels_;
  int64_t begin_ = 0;
  int64_t end_;
};

}  // namespace oar::cpu

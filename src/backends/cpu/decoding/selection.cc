// Quickselect and heaps branch on comparisons, and for random data the processor mispredicts half
// of those branches. This code counts with vectors instead.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/decoding/selection.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>
#if OAR_BUILDS_TARGET
#include <bit>
#include <functional>
#include <limits>
#include <utility>

#include "backends/cpu/decoding/selection-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

template <class Key>
constexpr int kLanes = static_cast<int>(hn::MaxLanes(hn::ScalableTag<Key>()));
// Below the key of -inf.
template <class Key>
constexpr Key kNoKey = std::numeric_limits<Key>::min();

// Up to so many keys, comparing every pair is faster than a radix sort.
template <class Key>
constexpr int kMostRanked = std::max(24 * kLanes<Key>, 48);
// The same, against a bisection.
template <class Key>
constexpr int kMostRankedToSelect = 4 * kLanes<Key> + 8;

// The keys of 16-bit values end in zeros, which a bisection need not search.
template <class Key>
Key key_step(DType dtype) {
  if (sizeof(Key) != 4) return 1;
  return dtype == DType::kBF16 ? 1 << 16 : (dtype == DType::kF16 ? 1 << 13 : 1);
}

template <class Key>
HWY_INLINE void pad(Key* keys, int64_t count, Key filler) {
  const hn::ScalableTag<Key> tag;
  hn::StoreU(hn::Set(tag, filler), tag, keys + count);
}

// The list is padded with kNoKey.
template <class Key>
HWY_INLINE int64_t count_above(const Key* keys, int64_t count, Key floor) {
  const hn::ScalableTag<Key> tag;
  const auto floors = hn::Set(tag, floor);
  auto counts = hn::Zero(tag);
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; i += kLanes<Key>) {
    counts = hn::Sub(counts, minus_one_if_above<Key>(hn::LoadU(tag, keys + i), floors));
  }
  return hn::GetLane(hn::SumOfLanes(tag, counts));
}

// The least key above `floor`. The list is padded with kNoKey.
template <class Key>
Key least_above(const Key* keys, int64_t count, Key floor) {
  const hn::ScalableTag<Key> tag;
  const auto none = hn::Set(tag, std::numeric_limits<Key>::max());
  auto least = none;
  for (int64_t i = 0; i < count; i += kLanes<Key>) {
    const auto some = hn::LoadU(tag, keys + i);
    least = hn::Min(least, hn::IfThenElse(hn::Gt(some, hn::Set(tag, floor)), some, none));
  }
  return hn::GetLane(hn::MinOfLanes(tag, least));
}

// Writes each key's place in a stable descending sort, by counting the keys that come before it.
// The list is padded with any key but kNoKey.
template <class Key>
void rank(const Key* keys, int count, Key* ranks) {
  const hn::ScalableTag<Key> tag;
  const auto count_those_above = [&](int begin, int end, Keys<Key> bar) OAR_LAMBDA {
    const auto term = [&](int j) OAR_LAMBDA {
      return minus_one_if_above<Key>(hn::Set(tag, keys[j]), bar);
    };
    auto counts = hn::Zero(tag);
    int j = begin;
    for (; j + 4 <= end; j += 4) {
      const auto four = hn::Add(hn::Add(term(j), term(j + 1)), hn::Add(term(j + 2), term(j + 3)));
      counts = hn::Sub(counts, four);
    }
    for (; j < end; ++j) counts = hn::Sub(counts, term(j));
    return counts;
  };
  const auto one = hn::Set(tag, 1);
  for (int i = 0; i < count; i += kLanes<Key>) {
    const auto own = hn::LoadU(tag, keys + i);
    const int end = std::min(i + kLanes<Key>, count);
    // An earlier key also comes first if it is equal, so the bar for it is lower by one.
    auto before =
        hn::Add(count_those_above(0, i, hn::Sub(own, one)), count_those_above(end, count, own));
    auto lane = hn::Zero(tag);
    for (int j = i; j < end; ++j, lane = hn::Add(lane, one)) {
      const auto bar = hn::Add(own, minus_one_if_above<Key>(hn::Iota(tag, 0), lane));
      before = hn::Sub(before, minus_one_if_above<Key>(hn::Set(tag, keys[j]), bar));
    }
    hn::StoreU(before, tag, ranks + i);
  }
}

// Writes items[i] to sorted[the rank of keys[i]]. There are at most kMostRanked.
template <class Key>
HWY_INLINE void sort_by_rank(Key* keys, const Key* items, int count, Key* sorted) {
  Buffer<Key, kMostRanked<Key> + kLanes<Key>> ranks;
  if (count % kLanes<Key> != 0) pad<Key>(keys, count, 0);
  rank(keys, count, ranks.data());
  for (int i = 0; i < count; ++i) sorted[ranks[i]] = items[i];
}

// Whether no left[i] is above right[i]. For random keys, the first vector usually settles it.
template <class Key>
bool none_above(const Key* left, const Key* right, int64_t count) {
  const hn::ScalableTag<Key> tag;
  int64_t i = 0;
  for (; i + kLanes<Key> <= count; i += kLanes<Key>) {
    if (!hn::AllFalse(tag, hn::Gt(hn::LoadU(tag, left + i), hn::LoadU(tag, right + i))))
      return false;
  }
  return std::equal(left + i, left + count, right + i, std::less_equal());
}

// The k-th largest key, by bisection. It overwrites a vector past the list's end.
template <class Key>
Key kth_largest_key(Key* keys, int64_t count, int64_t k, Key step) {
  if (count <= kMostRankedToSelect<Key> && k > 1) {
    Buffer<Key, kMostRankedToSelect<Key>> sorted;
    sort_by_rank(keys, keys, static_cast<int>(count), sorted.data());
    return sorted[k - 1];
  }
  // A rising row makes the list fill up again and again, but also leaves it sorted.
  if (k > 1 && none_above(keys, keys + 1, count - 1)) return keys[count - k];
  const hn::ScalableTag<Key> tag;
  pad(keys, count, kNoKey<Key>);
  auto most = hn::Set(tag, kNoKey<Key>);
  for (int64_t i = 0; i < count; i += kLanes<Key>) most = hn::Max(most, hn::LoadU(tag, keys + i));
  Key high = hn::GetLane(hn::MaxOfLanes(tag, most));
  if (k == 1) return high;
  // The answer lies in [low, high]. Their distance may not fit a signed number.
  using Distance = std::make_unsigned_t<Key>;
  for (Key low = least_above(keys, count, kNoKey<Key>); low < high;) {
    const Distance half = (static_cast<Distance>(high) - static_cast<Distance>(low)) / 2;
    const Key middle = low + (static_cast<Key>(half) & -step);
    const int64_t above = count_above(keys, count, middle);
    if (above == k) return least_above(keys, count, middle);
    low = above > k ? middle + step : low;
    high = above > k ? high : middle;
  }
  return high;
}

// A lower bound on the k-th largest key, which is usually close to it: the k-th largest of the
// maxima of `groups` groups. The groups interleave, so that sorted keys give a close bound too.
template <class Key>
Key kth_largest_of_maxima(const Key* keys, int count, int groups, int64_t k, Key step) {
  const hn::ScalableTag<Key> tag;
  Buffer<Key, PanelReader<float>::kLength / 2 + kLanes<Key>> maxima;
  for (int group = 0; group < groups; group += kLanes<Key>) {
    auto most = hn::LoadU(tag, keys + group);
    for (int i = group + groups; i < count; i += groups) {
      most = hn::Max(most, hn::LoadU(tag, keys + i));
    }
    hn::StoreU(most, tag, maxima.data() + group);
  }
  return kth_largest_key(maxima.data(), groups, k, step);
}

// A stable descending sort, a byte at a time from the lowest. Both arrays have room for a second
// list after the first. Returns the sorted indices.
template <class Key>
const Key* radix_sort(Key* keys, Key* indices, int64_t count) {
  constexpr int kBytes = sizeof(Key);
  // Flipping every bit but the sign makes the largest key the smallest unsigned number.
  const auto digit = [](Key key, int byte) {
    return static_cast<uint8_t>((key ^ std::numeric_limits<Key>::max()) >> (8 * byte));
  };
  std::array<std::array<Key, 256>, kBytes> counts = {};
  for (int64_t i = 0; i < count; ++i) {
#pragma GCC unroll 8
    for (int byte = 0; byte < kBytes; ++byte) ++counts[byte][digit(keys[i], byte)];
  }
  Key* other_keys = keys + count;
  Key* other_indices = indices + count;
  for (int byte = 0; byte < kBytes; ++byte) {
    std::array<Key, 256>& places = counts[byte];
    if (places[digit(keys[0], byte)] == count) continue;
    Key start = 0;
    for (Key& place : places) start += std::exchange(place, start);
    for (int64_t i = 0; i < count; ++i) {
      const Key key = keys[i];
      const Key place = places[digit(key, byte)]++;
      other_keys[place] = key;
      other_indices[place] = indices[i];
    }
    std::swap(keys, other_keys);
    std::swap(indices, other_indices);
  }
  return indices;
}

// Sorts a rising list by reversing it, with each run of equal keys left in its order.
template <class Key>
void reverse_stably(const Key* keys, Key* indices, int64_t count) {
  for (int64_t begin = 0, end = 1; begin < count; begin = end++) {
    while (end < count && keys[end] == keys[begin]) ++end;
    std::reverse(indices + begin, indices + end);
  }
  std::reverse(indices, indices + count);
}

}  // namespace

template <class T>
void Selection<T>::collect(const StridedRow& row) {
  const hn::ScalableTag<Key> tag;
  const int64_t groups = round_up(2 * k_, kLanes<Key>);
  size_ = 0;
  floor_ = kNoKey<Key>;
  step_ = key_step<Key>(row.dtype);
  for (int64_t first = 0; first < row.length; first += kPanel) {
    if (size_ >= 2 * k_) cut_back();
    const auto [values, count] = reader_.read(row, first);
    const auto floors = hn::Set(tag, floor_);
    auto counts = hn::Zero(tag);
    for (int i = 0; i < count; i += kLanes<Key>) {
      const auto keys = keys_of(Vec<T>::load(values + i));
      hn::Store(keys, tag, panel_keys_.data() + i);
      counts = hn::Sub(counts, minus_one_if_above<Key>(keys, floors));
    }
    const int64_t hits = hn::GetLane(hn::SumOfLanes(tag, counts));
    if (hits > 2 * groups) {
      const Key bound =
          kth_largest_of_maxima(panel_keys_.data(), count, static_cast<int>(groups), k_, step_);
      floor_ = std::max<Key>(floor_, bound - 1);
    }
    if (hits > 0) append(count, first);
  }
}

// Adds the panel's keys that are above the floor.
template <class T>
void Selection<T>::append(int count, int64_t first) {
  const hn::ScalableTag<Key> tag;
  const Key floor = floor_;
  const Key* from = panel_keys_.data();
  int64_t size = size_;
  for (int i = 0; i < count; i += kLanes<Key>) {
    const auto keys = hn::Load(tag, from + i);
    const auto passes = hn::Gt(keys, hn::Set(tag, floor));
    if (hn::AllFalse(tag, passes)) continue;
    const auto index = static_cast<Key>(first + i);
    if (hn::AllTrue(tag, passes)) {
      hn::StoreU(keys, tag, keys_ + size);
      hn::StoreU(hn::Add(hn::Iota(tag, 0), hn::Set(tag, index)), tag, indices_ + size);
      size += std::min(kLanes<Key>, count - i);
      continue;
    }
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes<Key>; ++lane) {
      const Key key = from[i + lane];
      keys_[size] = key;
      indices_[size] = index + lane;
      size += key > floor;
    }
  }
  size_ = size;
}

template <class T>
void Selection<T>::cut_back() {
  const Key last = kth_largest_key(keys_, size_, k_, step_);
  pad(keys_, size_, kNoKey<Key>);
  int64_t ties = k_ - count_above(keys_, size_, last);
  int64_t kept = 0;
  int64_t i = 0;
  while (keys_[i] < last) ++i;
  const auto keep_if_above = [&](Key key, Key floor) {
    keys_[kept] = key;
    indices_[kept] = indices_[i];
    kept += key > floor;
  };
  for (; ties > 0; ++i) {
    ties -= keys_[i] == last;
    keep_if_above(keys_[i], last - 1);
  }
  for (; kept < k_; ++i) keep_if_above(keys_[i], last);
  size_ = k_;
  floor_ = last;
}

template <class T>
T Selection<T>::kth_largest(const StridedRow& row) {
  collect(row);
  const Key key = kth_largest_key(keys_, size_, k_, step_);
  return key < 0 ? -std::bit_cast<T>(-key) : std::bit_cast<T>(key);
}

template <class T>
auto Selection<T>::indices_of_largest(const StridedRow& row) -> const Key* {
  collect(row);
  // Rows often come sorted or constant, and a long list is then worth checking for that.
  if (size_ > kMostRankedToSelect<Key>) {
    if (none_above(keys_ + 1, keys_, size_ - 1)) return indices_;
    if (none_above(keys_, keys_ + 1, size_ - 1)) {
      reverse_stably(keys_, indices_, size_);
      return indices_;
    }
  }
  const int64_t worth_ranking = std::min<int64_t>(kMostRanked<Key>, 2 * k_ + 4 * kLanes<Key>);
  if (size_ > std::max(k_, worth_ranking)) cut_back();
  if (size_ > kMostRanked<Key>) return radix_sort(keys_, indices_, k_);
  sort_by_rank(keys_, indices_, static_cast<int>(size_), panel_keys_.data());
  return panel_keys_.data();
}

template class Selection<float>;
template class Selection<double>;

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

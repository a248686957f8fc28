// A row's elements in shared memory, and how they pass through registers 128 bits at a time.
#pragma once

#include "backends/cuda/primitives/packet.cuh"

namespace oar::cuda {

template <class S>
struct Line {
  S* data;
  int step;

  OAR_DEVICE Real<Compute<S>> operator[](int j) const { return widen(data[j * step]); }
};

// The same, of any dtype. An absent input's elements are 1.
template <class T>
struct AnyLine {
  const char* data;
  int step;
  DType dtype;
  bool present;

  OAR_DEVICE Real<T> operator[](int j) const {
    return present ? load<T>(data, dtype, j * step) : 1;
  }
};

// The packets of a dense line, from an element that need not lie on a packet's boundary.
template <class S>
class PacketReader {
 public:
  OAR_DEVICE explicit PacketReader(const S* first)
      : shift_(misalignment(first)), aligned_(reinterpret_cast<const char*>(first) - shift_) {}

  OAR_DEVICE bool is_aligned() const { return shift_ == 0; }

  // `offset` is in bytes.
  OAR_DEVICE Unpacked<S> read_aligned(int offset) const { return unpack<S>(packet_at(offset)); }

  // Cuts the packet out of the two that it overlaps. Each line has a packet to spare at its end.
  OAR_DEVICE Unpacked<S> read(int offset) const {
    const Array<Packet, 2> both = {packet_at(offset), packet_at(offset + kPacketBytes)};
    auto words = bit_cast<Array<uint32_t, 8>>(both);
    // An index that is known only when running would move the array out of the registers.
#pragma unroll
    for (int i = 0; i < 6; ++i) words.at[i] = (shift_ & 8) != 0 ? words.at[i + 2] : words.at[i];
    if constexpr (sizeof(S) <= 4) {
#pragma unroll
      for (int i = 0; i < 5; ++i) words.at[i] = (shift_ & 4) != 0 ? words.at[i + 1] : words.at[i];
    }
    if constexpr (sizeof(S) == 2) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        words.at[i] = __funnelshift_r(words.at[i], words.at[i + 1], 8 * shift_);
      }
    }
    return unpack<S>({words.at[0], words.at[1], words.at[2], words.at[3]});
  }

 private:
  OAR_DEVICE Packet packet_at(int offset) const { return load_packet(aligned_ + offset); }

  int shift_;
  const char* aligned_;
};

// Calls visit(offset, a packet's values from each reader) for the byte offsets from `offset` up to
// `end`.
template <class Visit, class... Readers>
OAR_DEVICE void for_each_packet(int offset, int end, int step, Visit visit, Readers... readers) {
  if ((... && readers.is_aligned())) {
#pragma unroll 1
    for (; offset < end; offset += step) visit(offset, readers.read_aligned(offset)...);
  } else {
#pragma unroll 1
    for (; offset < end; offset += step) visit(offset, readers.read(offset)...);
  }
}

// A row of results in global memory.
template <class S>
struct Output {
  char* data;
  bool is_wider;  // it holds float32, and S has 16 bits

  OAR_DEVICE void store_value(int64_t index, Real<Compute<S>> value) const {
    if (is_wider) {
      reinterpret_cast<Compute<S>*>(data)[index] = value.raw;
    } else {
      reinterpret_cast<S*>(data)[index] = narrow<S>(value.raw);
    }
  }
};

// A running maximum that ignores NaN. One instruction compares two pairs of 16-bit values.
template <class S>
class PacketMax {
 public:
  OAR_DEVICE void add(Packet packet) {
    const auto units = bit_cast<Array<Unit, kPacketBytes / sizeof(Unit)>>(packet);
#pragma unroll
    for (const Unit unit : units.at) {
      if constexpr (sizeof(S) == 2) {
        max_ = __hmax2(max_, unit);
      } else {
        max_ = std::fmax(max_, unit);
      }
    }
  }

  OAR_DEVICE Real<Compute<S>> value() const {
    if constexpr (sizeof(S) == 2) {
      return std::fmax(widen(max_.x), widen(max_.y));
    } else {
      return max_;
    }
  }

 private:
  using Twin = std::conditional_t<std::is_same_v<S, __half>, __half2, __nv_bfloat162>;
  using Unit = std::conditional_t<sizeof(S) == 2, Twin, S>;

  static OAR_DEVICE Unit lowest() {
    const S one = narrow<S>(static_cast<float>(-kInfinity));
    if constexpr (sizeof(S) == 2) {
      return {one, one};
    } else {
      return one;
    }
  }

  Unit max_ = lowest();
};

// Adds the kCount values of term(inputs[i]...) from i = kFirst on, as a tree, which rounds less
// than a chain does.
template <int kCount, int kFirst = 0, class Term, class... Inputs>
OAR_DEVICE auto pairwise_sum(Term term, const Inputs&... inputs) {
  if constexpr (kCount == 1) {
    return term(inputs.at[kFirst]...);
  } else {
    constexpr int kHalf = kCount / 2;
    return pairwise_sum<kHalf, kFirst>(term, inputs...) +
           pairwise_sum<kHalf, kFirst + kHalf>(term, inputs...);
  }
}

}  // namespace oar::cuda

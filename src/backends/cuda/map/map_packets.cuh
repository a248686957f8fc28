// A thread's eight elements, read and written in packets. The dtype is a run-time branch, which is
// cheap because all threads take it alike. So a formula is compiled once for any mix of float32,
// float16 and bfloat16.
#pragma once

#include "backends/cuda/map/map.h"
#include "backends/cuda/primitives/packet.cuh"

namespace oar::cuda {

class Groups {
 public:
  using Raw = Array<Packet, 2>;
  using Values = Array<float, kPerThread>;

  OAR_DEVICE Groups(const Map& map, int64_t first) : map_(map), first_(first) {
    if (map.line_groups == 0) return;
    lines_[0] = static_cast<unsigned>(first / kGroupSize) / map.line_groups;
    lines_[1] = static_cast<unsigned>((first + map.group_gap) / kGroupSize) / map.line_groups;
  }

  // Loading is apart from converting, so that the loads of all inputs are issued before the thread
  // waits for any.
  OAR_DEVICE Raw request(const MapOperand& input) const {
    Raw raw = {};
    const View& view = input.view;
    if (!input.in_packets) {
      if (!view) return raw;
      raw.at[0].x = view.dtype == DType::kF32 ? *reinterpret_cast<const uint32_t*>(view.data)
                                              : *reinterpret_cast<const uint16_t*>(view.data);
    } else if (view.dtype == DType::kF32) {
      raw = {load_packet(address(input, 0, 4)), load_packet(address(input, 1, 4))};
    } else if (groups_touch()) {
      raw.at[0] = load_packet(address(input, 0, 2));
    } else {
      const HalfPacket low = load_half_packet(address(input, 0, 2));
      const HalfPacket high = load_half_packet(address(input, 1, 2));
      raw.at[0] = {low.x, low.y, high.x, high.y};
    }
    return raw;
  }

  OAR_DEVICE Values receive(const MapOperand& input, const Raw& raw) const {
    auto values = bit_cast<Values>(raw);
    if (input.view.dtype == DType::kBF16) values = unpack<__nv_bfloat16>(raw.at[0]);
    if (input.view.dtype == DType::kF16) values = unpack<__half>(raw.at[0]);
    if (input.in_packets) return values;
    float value = input.view ? values.at[0] : 1;
    if (input.scaled) value = static_cast<float>(value * map_.divisor.factor());
    return {value, value, value, value, value, value, value, value};
  }

  OAR_DEVICE void write(const MapOperand& output, const Values& values) const {
    if (output.view.dtype == DType::kF32) {
      const auto raw = bit_cast<Raw>(values);
      store_packet(address(output, 0, 4), raw.at[0]);
      return store_packet(address(output, 1, 4), raw.at[1]);
    }
    const Packet packet =
        output.view.dtype == DType::kBF16 ? pack<__nv_bfloat16>(values) : pack<__half>(values);
    if (groups_touch()) return store_packet(address(output, 0, 2), packet);
    store_half_packet(address(output, 0, 2), {packet.x, packet.y});
    store_half_packet(address(output, 1, 2), {packet.z, packet.w});
  }

 private:
  OAR_DEVICE bool groups_touch() const { return map_.group_gap == kGroupSize; }
  OAR_DEVICE char* address(const MapOperand& operand, int group, int element_bytes) const {
    const int64_t offset = first_ + group * map_.group_gap + lines_[group] * operand.line_skip;
    return operand.view.data + offset * element_bytes;
  }

  const Map& map_;
  int64_t first_;
  unsigned lines_[2] = {};
};

}  // namespace oar::cuda

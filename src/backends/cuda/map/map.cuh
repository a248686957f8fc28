// The two kernels of every pointwise op and elementwise loss. See map.h.
//
// A family has a constexpr `for_each(visit)`, which visits each of its formulas. A formula F has
// kInputs, kOutputs, kConstants and `output<k>(inputs..., constants...)`.
#pragma once

#include <utility>

#include "backends/cuda/map/map_packets.cuh"
#include "backends/cuda/primitives/reduce.cuh"

namespace oar::cuda {

// A formula's defaults.
struct MapFormula {
  // Whether output 0 may be summed. An unwanted output of a loss is skipped; an activation's
  // outputs share their work.
  static constexpr bool kIsLoss = false;

  template <class T>
  static OAR_DEVICE bool accepts(int /*input*/, T /*value*/) {
    return true;
  }
};

// Calls body(std::integral_constant<int, i>) for each i.
template <int kCount, class Body>
OAR_DEVICE void for_each_index(Body body) {
  if constexpr (kCount > 0) {
    for_each_index<kCount - 1>(body);
    body(std::integral_constant<int, kCount - 1>());
  }
}

template <class F, int kOutput, class T, class Input, int... kInput, int... kConstant>
OAR_DEVICE T evaluate(const Map& map, Input input, std::integer_sequence<int, kInput...> /*inputs*/,
                      std::integer_sequence<int, kConstant...> /*constants*/) {
  return F::template output<kOutput>(Real<T>(input(kInput))...,
                                     Real<T>(map.constants[kConstant].as<T>())...)
      .raw;
}

template <class F, int kOutput, class T, class Input>
OAR_DEVICE T evaluate(const Map& map, Input input) {
  return evaluate<F, kOutput, T>(map, input, std::make_integer_sequence<int, F::kInputs>(),
                                 std::make_integer_sequence<int, F::kConstants>());
}

// The bad value that a thread met last. It is reported at the end, when few registers are in use.
struct BadValue {
  int input = -1;
  int64_t point = 0;
  double value = 0;

  OAR_DEVICE void report(const Map& map) const {
    if (input < 0) return;
    const int64_t offset = map.inputs[input].view.offset(map.loop.locate(point));
    report_value(map.faults, map.first_input + input, offset, value);
  }
};

OAR_DEVICE int64_t first_point(const Map& map) {
  const unsigned lane = threadIdx.x % kWarpSize;
  const int64_t warp_start = int64_t{blockIdx.x} * blockDim.x + (threadIdx.x - lane);
  return map.begin + warp_start * map.per_thread + lane * map.lane_step;
}

OAR_DEVICE int64_t points_in_grid(const Map& map) {
  return int64_t{gridDim.x} * blockDim.x * map.per_thread;
}

OAR_DEVICE int64_t point_of(const Map& map, int64_t first, int i) {
  return first + (i / kGroupSize * map.group_gap + i % kGroupSize);
}

OAR_DEVICE void finish_loss(const Map& map, double sum, const BadValue& bad) {
  bad.report(map);
  if (map.block_sums == nullptr) return;
  sum = block_reduce(sum, Add{}, shared_memory());
  if (threadIdx.x == 0) map.block_sums[blockIdx.x] = sum;
}

template <class F>
__global__ void __launch_bounds__(kMapThreads, 2) map_packets(const __grid_constant__ Map map) {
  double sum = 0;
  BadValue bad;
#pragma unroll 1
  for (int64_t first = first_point(map); first < map.end; first += points_in_grid(map)) {
    const Groups groups(map, first);
    Groups::Raw raw[F::kInputs];
    Groups::Values inputs[F::kInputs];
    unsigned invalid = 0;  // a bit for each element
#pragma unroll
    for (int k = 0; k < F::kInputs; ++k) raw[k] = groups.request(map.inputs[k]);
#pragma unroll
    for (int k = 0; k < F::kInputs; ++k) {
      inputs[k] = groups.receive(map.inputs[k], raw[k]);
      bool accepted = true;
#pragma unroll
      for (const float value : inputs[k].at) accepted &= F::accepts(k, value);
      if (accepted) continue;
#pragma unroll
      for (int i = kPerThread - 1; i >= 0; --i) {
        if (F::accepts(k, inputs[k].at[i])) continue;
        invalid |= 1U << i;
        bad = {k, point_of(map, first, i), inputs[k].at[i]};
      }
    }

    for_each_index<F::kOutputs>([&](auto k) {
      constexpr int kOutput = decltype(k)::value;
      const MapOperand& output = map.outputs[kOutput];
      const bool summed = F::kIsLoss && kOutput == 0 && map.block_sums != nullptr;
      if (F::kIsLoss && !summed && !output.view) return;
      Groups::Values results;
#pragma unroll
      for (int i = 0; i < kPerThread; ++i) {
        results.at[i] = evaluate<F, kOutput, float>(map, [&](int j) { return inputs[j].at[i]; });
        if ((invalid >> i & 1) != 0) results.at[i] = static_cast<float>(kNaN);
      }
      if (summed) {
#pragma unroll
        for (const float result : results.at) sum += result;
      } else if (output.view) {
        groups.write(output, results);
      }
    });
    if (!F::kIsLoss) return;  // only a sum has fewer threads than it could use
  }
  if (F::kIsLoss) finish_loss(map, sum, bad);
}

template <class T>
OAR_DEVICE T read_element(const Map& map, const MapOperand& input, const Position& position) {
  if (!input.view && !input.scaled) return 1;
  const double value = input.view ? load<double>(input.view, input.view.offset(position)) : 1;
  return static_cast<T>(input.scaled ? value * map.divisor.factor() : value);
}

// One kernel for a whole family keeps the code for dtypes and strides from being compiled for each
// formula.
template <class Family, class T>
__global__ void __launch_bounds__(kMapThreads, 2) map_elements(const __grid_constant__ Map map) {
  double sum = 0;
  BadValue bad;
  for (int64_t first = first_point(map); first < map.end; first += points_in_grid(map)) {
#pragma unroll 1
    for (int i = 0; i < map.per_thread; ++i) {
      const int64_t point = point_of(map, first, i);
      const Position position = map.loop.locate(point);
      T inputs[Map::kMostInputs];
#pragma unroll
      for (int k = 0; k < Map::kMostInputs; ++k) {
        inputs[k] = read_element<T>(map, map.inputs[k], position);
      }

      T results[Map::kMostOutputs] = {};
      bool invalid = false;
      int formula = 0;
      Family::for_each([&]<class F>(F) {
        if (formula++ != map.formula) return;
        for_each_index<F::kOutputs>([&](auto k) {
          constexpr int kOutput = decltype(k)::value;
          results[kOutput] = evaluate<F, kOutput, T>(map, [&](int j) { return inputs[j]; });
        });
#pragma unroll
        for (int k = 0; k < F::kInputs; ++k) {
          if (F::accepts(k, inputs[k])) continue;
          invalid = true;
          bad = {k, point, inputs[k]};
        }
      });

#pragma unroll
      for (int k = 0; k < Map::kMostOutputs; ++k) {
        if (invalid) results[k] = static_cast<T>(kNaN);
        const View& output = map.outputs[k].view;
        if (output) store(output, output.offset(position), results[k]);
      }
      sum += results[0];
    }
  }
  finish_loss(map, sum, bad);
}

// The kernels of the family's formula for which `choose(formula)` is true.
template <class Family, class Choose>
Map::Kernel find_kernel(Choose choose) {
  Map::Kernel kernel = {nullptr, map_elements<Family, float>, map_elements<Family, double>, 0};
  int formula = 0;
  Family::for_each([&]<class F>(F each) {
    static_assert(F::kInputs <= Map::kMostInputs && F::kOutputs <= Map::kMostOutputs);
    if (kernel.in_packets == nullptr && choose(each)) {
      kernel.in_packets = map_packets<F>;
      kernel.formula = formula;
    }
    ++formula;
  });
  return kernel;
}

}  // namespace oar::cuda

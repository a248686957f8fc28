// What the host tells a kernel. This is compiled both as C++ and as OpenCL C.
#ifdef __cplusplus
#pragma once
#include <cstdint>
#else
typedef int int32_t;
typedef long int64_t;
#endif

// NOLINTBEGIN(modernize-use-using)

enum { kAbsent, kF64, kF32, kF16, kBF16, kI64, kI32, kU8, kBool };

enum { kMostOperands = 10, kMostNumbers = 9, kMostGroups = 2048, kMostCopyRank = 24 };

// Where one operand lies in its buffer. Strides are in elements.
typedef struct {
  int64_t byte_offset;
  int64_t outer[4];  // innermost first
  int64_t axis;
  int32_t type;
  int32_t index;  // among the op's own operands
} Layout;

typedef union {
  float f32;
#if defined(__cplusplus) || HAS_F64
  double f64;
#endif
  int64_t integer;
} Number;

// The work is a list of steps. For a pointwise op, a step is one vector of elements. For an op with
// an axis, it is one row, or a vector with one row in each lane. A line is one pass through the
// loop's innermost dimension.
typedef struct {
  int64_t sizes[4];  // innermost first, padded with 1
  int64_t classes;
  int64_t steps;
  int64_t steps_per_line;
  int64_t steps_per_group;
  int32_t rank;
  int32_t along;       // a vector's lanes run along a row, not across several
  int32_t team_shift;  // log2 of the number of work-items that share a row
  int32_t group_shift;
  Number divisor;  // of a mean; used if no operand holds the divisor
  Number numbers[kMostNumbers];
  Layout operands[kMostOperands];
} Plan;

typedef struct {
  int64_t bits;  // the element as it is stored, little-endian
  int64_t offset;
  int32_t found;
  int32_t operand;
  int32_t type;
  int32_t padding;
} Fault;

// The device memory of one call that reduces, or that checks its input.
typedef struct {
  Fault fault;
  Number divisor;
  Number kept_rows;  // what a z-loss is divided by, where `divisor` is their weight
  Number partial_sums[kMostGroups];
} Scratch;

// Innermost dimension first. Offsets and strides are in bytes.
typedef struct {
  int64_t count;
  int64_t from;
  int64_t to;
  int64_t elements_per_item;
  int32_t rank;
  int32_t element_size;
  int64_t sizes[kMostCopyRank];
  int64_t from_strides[kMostCopyRank];
  int64_t to_strides[kMostCopyRank];
} CopyPlan;

// NOLINTEND(modernize-use-using)

// Rounds a weight's rows to codes of 6 or 8 bits, and multiplies those by rounded hidden states.
#if defined(OAR_CPU_PREPARED_CODES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_PREPARED_CODES_INL_H_
#undef OAR_CPU_PREPARED_CODES_INL_H_
#else
#define OAR_CPU_PREPARED_CODES_INL_H_
#endif

#include <cstring>
#include <limits>

#include "backends/cpu/matmul/copy-inl.h"
#include "backends/cpu/prepared/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// A 32-bit lane holds a *pair*: the codes of two neighbouring columns, one in each half. That is
// what the processor's 16-bit dot product takes. Codes are stored unsigned, with kZero added.
template <int kBits>
class Codes {
 public:
  static void round_rows(const MatrixView& weight, const prepared::Columns& columns,
                         const prepared::RoundedRows& rows, int64_t block) {
    const int64_t first = block * kLanes;
    const MatrixView part = weight.row_range(first, std::min<int64_t>(kLanes, weight.rows - first));
    V largest = 0;
    V row_squares = 0;
    V offset = 0;
    for_each_group(part, [&](const float* values, int64_t column) OAR_LAMBDA {
      for (int j = 0; j < prepared::kGroupColumns; ++j) {
        const V w = V::load(values + j * kLanes);
        largest = at_least(abs(centred(w, columns, column + j)), largest);
        row_squares = mul_add(w, w, row_squares);
        offset = mul_add(w, V(columns.mean_input[column + j]), offset);
      }
    });
    // This is false for a row with NaN or an infinity too.
    const Mask<float> screened = row_squares <= prepared::kLongestVector * prepared::kLongestVector;
    const V step =
        select(screened, at_least(largest / (kZero - 1), V(prepared::kSmallestStep)), V(1));
    const V inverse = 1 / step;

    V error_squares = 0;
    V centred_squares = 0;
    uint32_t* words = rows.words + block * rows.groups * kWords * kLanes;
    for_each_group(part, [&](const float* values, int64_t column) OAR_LAMBDA {
      const auto code_of = [&](int j) OAR_LAMBDA {
        const V v =
            select(screened, centred(V::load(values + j * kLanes), columns, column + j), V(0));
        const auto code = hn::NearestInt((v * inverse).raw);
        const V error = negated_mul_add(step, V(hn::ConvertTo(V::Tag(), code)), v);
        error_squares = mul_add(error, error, error_squares);
        centred_squares = mul_add(v, v, centred_squares);
        return hn::BitCast(Tag(), hn::Add(code, hn::Set(SumTag(), kZero)));
      };
      Pairs pairs = {};
      for (int i = 0; i < kPairs; ++i) {
        const Word low = code_of(2 * i);
        pairs[i] = hn::Or(low, hn::ShiftLeft<16>(code_of(2 * i + 1)));
      }
      pack(pairs, words);
      words += kWords * kLanes;
    });

    // Squares that underflow can hide this much of a length.
    const V hidden = 0x1p-50;
    const V error = V(hn::Sqrt(error_squares.raw)) + hidden;
    step.store(rows.step + first);
    offset.store(rows.offset + first);
    select(screened, error, V(std::numeric_limits<float>::quiet_NaN())).store(rows.error + first);
    (V(hn::Sqrt(row_squares.raw)) + V(hn::Sqrt(centred_squares.raw)) + error)
        .store(rows.size + first);
  }

  static void bound_rows(const prepared::RoundedRows& rows,
                         std::span<const prepared::Query> queries, int64_t classes, int64_t block) {
    // Tokens that are multiplied together share the work of unpacking.
    const prepared::Query* next = queries.data();
    size_t left = queries.size();
    for (; left >= 4; left -= 4, next += 4) bound_for<4>(rows, next, classes, block);
    for (; left >= 2; left -= 2, next += 2) bound_for<2>(rows, next, classes, block);
    if (left == 1) bound_for<1>(rows, next, classes, block);
  }

 private:
  using V = Vec<float>;
  using Tag = V::BitsTag;
  using SumTag = hn::RebindToSigned<Tag>;
  // An array of these needs `= {}`, or GCC on Arm compiles its constructor for another target.
  using Word = hn::Vec<Tag>;
  using Sum = hn::Vec<SumTag>;
  static constexpr int kLanes = V::kLanes;
  static constexpr int kZero = 1 << (kBits - 1);
  static constexpr int kPairs = prepared::kGroupColumns / 2;
  static constexpr int kWords = kBits / 2;
  using Pairs = std::array<Word, kPairs>;

  static HWY_INLINE V centred(V w, const prepared::Columns& columns, int64_t column) {
    return (w - columns.mean_row[column]) * columns.gain[column];
  }

  // Calls visit(values, column) for each group, with a vector of rows for each of its columns.
  template <class Visit>
  static HWY_INLINE void for_each_group(const MatrixView& rows, Visit visit) {
    constexpr int64_t kColumns = 256;
    Buffer<float, kColumns * kLanes> values;
    for (int64_t first = 0; first < rows.columns; first += kColumns) {
      const int64_t count = std::min(kColumns, rows.columns - first);
      if (rows.rows < kLanes || count % prepared::kGroupColumns != 0) values.fill(0);
      read_matrix(rows.column_range(first, count).transposed(), values.data(), kLanes);
      for (int64_t j = 0; j < count; j += prepared::kGroupColumns) {
        visit(values.data() + j * kLanes, first + j);
      }
    }
  }

  // Keeps these bits of both halves of each lane.
  static HWY_INLINE Word keep(Word word, uint32_t bits) {
    return hn::And(word, hn::Set(Tag(), bits << 16 | bits));
  }

  // Each half of a word holds two whole codes. At 6 bits that leaves its top four bits free, and
  // those of the three words hold the last two pairs.
  static HWY_INLINE void pack(const Pairs& pairs, uint32_t* to) {
    std::array<Word, kWords> words = {};
    for (int i = 0; i < kWords; ++i) {
      words[i] = hn::Or(pairs[2 * i], hn::ShiftLeft<kBits>(pairs[2 * i + 1]));
    }
    if constexpr (kBits == 6) {
      words[0] = hn::Or(words[0], hn::ShiftLeft<12>(keep(pairs[6], 0x0F)));
      words[1] = hn::Or(words[1], hn::ShiftLeft<12>(keep(pairs[7], 0x0F)));
      words[2] = hn::Or(words[2], hn::Or(hn::ShiftLeft<8>(keep(pairs[6], 0x30)),
                                         hn::ShiftLeft<10>(keep(pairs[7], 0x30))));
    }
    for (int i = 0; i < kWords; ++i) hn::StoreU(words[i], Tag(), to + i * kLanes);
  }

  static HWY_INLINE Word unpack(const std::array<Word, kWords>& words, int pair) {
    constexpr uint32_t kCode = (1 << kBits) - 1;
    if (pair < 2 * kWords) {
      return keep(pair % 2 == 0 ? words[pair / 2] : hn::ShiftRight<kBits>(words[pair / 2]), kCode);
    }
    const Word high = pair == 6 ? hn::ShiftRight<8>(words[2]) : hn::ShiftRight<10>(words[2]);
    return hn::Or(keep(hn::ShiftRight<12>(words[pair - 6]), 0x0F), keep(high, 0x30));
  }

  // In each lane, the dot product of its pair with two codes of a hidden state.
  static HWY_INLINE Sum pair_products(Word pair, const int16_t* codes) {
#if HWY_TARGET == HWY_SCALAR
    const uint32_t both = hn::GetLane(pair);
    return hn::Set(SumTag(), static_cast<int32_t>(both & 0xFFFF) * codes[0] +
                                 static_cast<int32_t>(both >> 16) * codes[1]);
#else
    const hn::Repartition<int16_t, Tag> halves;
    uint32_t both = 0;
    std::memcpy(&both, codes, sizeof both);
    Sum second = hn::Zero(SumTag());
    const Sum first = hn::ReorderWidenMulAccumulate(SumTag(), hn::BitCast(halves, pair),
                                                    hn::BitCast(halves, hn::Set(Tag(), both)),
                                                    hn::Zero(SumTag()), second);
    return hn::RearrangeToOddPlusEven(first, second);
#endif
  }

  template <int kTokens>
  static HWY_INLINE void bound_for(const prepared::RoundedRows& rows,
                                   const prepared::Query* queries, int64_t classes, int64_t block) {
    // The processor's own prefetcher stops at the end of each page.
    constexpr uintptr_t kBytesAhead = 2048;
    constexpr int kGroupBytes = kWords * kLanes * sizeof(uint32_t);
    const uint32_t* from = rows.words + block * rows.groups * kWords * kLanes;
    std::array<Sum, kTokens> sums = {};
    for (int t = 0; t < kTokens; ++t) sums[t] = hn::Set(SumTag(), -kZero * queries[t].code_sum);
    for (int64_t group = 0; group < rows.groups; ++group, from += kWords * kLanes) {
      for (int line = 0; line < kGroupBytes; line += kCacheLine) {
        prefetch(reinterpret_cast<uintptr_t>(from) + kBytesAhead + line);
      }
      std::array<Word, kWords> words = {};
      for (int i = 0; i < kWords; ++i) words[i] = hn::LoadU(Tag(), from + i * kLanes);
#pragma GCC unroll 8
      for (int i = 0; i < kPairs; ++i) {
        const Word pair = unpack(words, i);
#pragma GCC unroll 4
        for (int t = 0; t < kTokens; ++t) {
          const int16_t* codes = queries[t].codes + group * prepared::kGroupColumns + 2 * i;
          sums[t] = hn::Add(sums[t], pair_products(pair, codes));
        }
      }
    }
#pragma GCC unroll 4
    for (int t = 0; t < kTokens; ++t) {
      store_bounds(rows, queries[t], V(hn::ConvertTo(V::Tag(), sums[t])), classes, block * kLanes);
    }
  }

  static HWY_INLINE void store_bounds(const prepared::RoundedRows& rows,
                                      const prepared::Query& query, V dot, int64_t classes,
                                      int64_t first) {
    const V estimate = mul_add(dot * V::load(rows.step + first), V(query.step),
                               V::load(rows.offset + first) + query.base);
    const V radius = mul_add(V::load(rows.error + first), V(query.per_error),
                             V::load(rows.size + first) * query.per_size);
    const V bound = estimate + radius;
    if (first + kLanes <= classes) return bound.store(query.bounds + first);
    std::array<float, kLanes> last;
    bound.store(last.data());
    std::copy_n(last.data(), classes - first, query.bounds + first);
  }
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

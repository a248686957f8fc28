// The maths of `sample`, for the cpu and CUDA. It needs elementary.inc, <cmath> and <limits>.
//
// A draw is Gumbel-max: the class with the highest score wins, where the score is the logit over
// the temperature plus Gumbel noise. Scores are compared in float64, so every device picks the same
// class. Kernels first use cheaper estimates to rule out nearly all classes.
//
// top_p needs no sorting. A kernel finds the winner, and adds up the probability of the classes
// that rank ahead of it. If that is less than top_p, the winner is in the nucleus, and so it is the
// nucleus's winner too. If not, the nucleus lies ahead of it, and the kernel tries again among
// those classes, with the same noise. On average this takes 1 + log(1 / top_p) rounds at most.

// ---- The noise ----

template <int kCount>
OAR_FORMULA uint32_t rotate_left(uint32_t word) {
  return word << kCount | word >> (32 - kCount);
}

template <int... kRotations, class Word>
OAR_FORMULA void threefry_rounds(Word& a, Word& b) {
  ((a = a + b, b = rotate_left<kRotations>(b) ^ a), ...);
}

// The counter-based generator Threefry-2x32, with 13 rounds. It needs no multiplication, so it
// suits every vector unit. Returns the high and the low half of 64 random bits.
template <class Word>
OAR_FORMULA Pair<Word> threefry(uint64_t key, Word counter_low, Word counter_high) {
  const auto k0 = static_cast<uint32_t>(key);
  const auto k1 = static_cast<uint32_t>(key >> 32);
  const uint32_t k2 = k0 ^ k1 ^ 0x1BD11BDA;
  Word a = counter_low + Word(k0);
  Word b = counter_high + Word(k1);
  threefry_rounds<13, 15, 26, 6>(a, b);
  a = a + Word(k1);
  b = b + Word(k2 + 1);
  threefry_rounds<17, 29, 16, 24>(a, b);
  a = a + Word(k2);
  b = b + Word(k0 + 2);
  threefry_rounds<13, 15, 26, 6>(a, b);
  a = a + Word(k0);
  b = b + Word(k1 + 3);
  threefry_rounds<17>(a, b);
  return {a, b};
}

OAR_FORMULA Pair<uint32_t> random_bits(uint64_t key, int64_t index) {
  return threefry(key, static_cast<uint32_t>(index), static_cast<uint32_t>(index >> 32));
}

// Bounds on the noise, which follow from its 52 random bits.
inline constexpr double kLeastNoise = -4;
inline constexpr double kMostNoise = 37;

// The noise is -log(-log(1 - u)) for a uniform u. Large noise comes from u near 0, where floating
// point is finest.
OAR_FORMULA double gumbel_noise(uint64_t key, int64_t index) {
  const Pair<uint32_t> bits = random_bits(key, index);
  const uint64_t steps = uint64_t{bits.first} << 20 | bits.second >> 12;
  return -std::log(-std::log1p(-(static_cast<double>(steps) + 0.5) * 0x1p-52));
}

// The most by which approximate_noise() differs from gumbel_noise().
inline constexpr double kNoiseError = 0x1p-15;

// The noise in float32, from both u and 1 - u, each to full relative precision.
template <class V>
OAR_FORMULA V approximate_noise(V u, V complement) {
  const Binade<V> binade = nearest_binade(complement);
  const V fraction = select(u < 0.25, -u, mul_add(complement, binade.inverse, V(-1)));
  return -log_normal(-finish_log(binade.k, fraction));
}

// ---- The filters ----

// A class and its logit. Of equal logits the higher class ranks ahead, because Transformers' top_p
// sorts upwards and drops classes from the front.
template <class T>
struct Rank {
  T logit;
  int64_t index;

  OAR_FORMULA bool is_behind(T other_logit, int64_t other_index) const {
    return other_logit > logit || (other_logit == logit && other_index > index);
  }
};

// Turns a row's logits into log ratios: the log of a class's probability over the likeliest one's.
// If the maximum is +inf, the classes that have it get 0, and all others -inf.
template <class T>
class Tempering {
 public:
  // The inverse of a temperature below T's normal range would overflow.
  OAR_FORMULA Tempering(T max, double temperature)
      : max_(max),
        temperature_(std::fmax(temperature, sizeof(T) == 8 ? 0x1p-1022 : 0x1p-126)),
        twice_inverse_(static_cast<T>(2 / temperature_)) {}

  OAR_FORMULA double exact(T logit) const {
    return logit == max_ ? 0 : (static_cast<double>(logit) - max_) / temperature_;
  }

  // In T's own precision. Halving both terms keeps their difference from overflowing.
  template <class V>
  OAR_FORMULA V approximate(V logit) const {
    return zero_if(logit == V(max_), mul_add(logit, V(0.5), V(-max_ / 2)) * V(twice_inverse_));
  }

  // The lowest finite logit that min_p keeps, and that is near enough to the maximum to win.
  OAR_FORMULA T floor_for(double min_p) const {
    constexpr double kReach = kLeastNoise - kMostNoise;
    constexpr double kLowest = std::numeric_limits<T>::lowest();
    const double least = min_p > 0 ? std::fmax(std::log(min_p), kReach) : kReach;
    const auto nearest = static_cast<T>(std::fmax(max_ + least * temperature_, kLowest));
    return exact(nearest) < least ? std::nextafter(nearest, max_) : nearest;
  }

 private:
  T max_;
  double temperature_;
  T twice_inverse_;
};

// Whether top_p keeps a class, given the mass that ranks ahead of it. The first always stays.
OAR_FORMULA bool is_in_nucleus(double ahead, double total, double top_p) {
  return ahead == 0 || ahead < top_p * total;
}

// Vector loads and stores for every dtype and stride.
//
// Dtypes and strides are the same for all work-items of a launch, so branching on them is cheap,
// and one program serves them all. A partial vector repeats its last element. The spare lanes
// therefore compute what that one does, and may store it again.

typedef struct {
  global uchar* data;  // the operand's first element
  long at;             // the offset of this line's or row's first element
  long step;           // from one position to the next
  long lane_step;
  int type;
  int dense_type;  // kAbsent unless the lanes are adjacent
} View;

INLINE View make_view(global uchar* data, long at, long step, long lane_step, int type) {
  const View view = {data, at, step, lane_step, type, lane_step == 1 ? type : kAbsent};
  return view;
}

// ---- 16-bit types, with no need of cl_khr_fp16 ----

typedef WIDE(ushort) Halves;
typedef WIDE(float) Floats;

// Narrows to float by rounding to odd, which avoids double rounding: rounding the result to 16 bits
// gives the same value as rounding x directly.
INLINE Floats round_to_odd(V x) {
#if IS_F64
  const Floats nearest = WIDE(convert_float)(x);
  const V size = fabs(convert_V(nearest));
  const WIDE(int) above = WIDE(convert_int)(size > fabs(x));
  const WIDE(int) below = WIDE(convert_int)(size < fabs(x));
  return WIDE(as_float)((WIDE(as_int)(nearest) + above) | ((above | below) & 1));
#else
  return x;
#endif
}

INLINE V from_f16(Halves bits) { return convert_V(WIDE(vload_half)(0, (const half*)&bits)); }

INLINE Halves to_f16(V x) {
  Halves bits;
  STORE_HALVES(round_to_odd(x), 0, (half*)&bits);
  return bits;
}

INLINE V from_bf16(Halves bits) {
  return convert_V(WIDE(as_float)(WIDE(convert_uint)(bits) << 16));
}

INLINE Halves to_bf16(V x) {
  const Floats narrow = round_to_odd(x);
  const WIDE(uint) bits = WIDE(as_uint)(narrow);
  const WIDE(uint) rounded = bits + 0x7fffu + ((bits >> 16) & 1u);
  return WIDE(convert_ushort)((narrow != narrow ? bits | 0x400000u : rounded) >> 16);
}

// ---- One element at a time ----

INLINE Longs lane_offsets(long at, long lane_step, int lanes) {
  return at + WIDE(convert_long)(min(kLaneNumbers, (Mask)(lanes - 1))) * lane_step;
}

#define PICK(i) from[offsets.s##i]
#define RETURN_GATHERED(convert, Element, Elements)           \
  {                                                           \
    const global Element* from = (const global Element*)data; \
    return convert((Elements)(EACH_LANE(PICK)));              \
  }

OUT_OF_LINE Longs gather_integers(const global uchar* data, int type, Longs offsets) {
  if (type == kI64) RETURN_GATHERED(WIDE(convert_long), long, Longs)
  if (type == kI32) RETURN_GATHERED(WIDE(convert_long), int, WIDE(int))
  RETURN_GATHERED(WIDE(convert_long), uchar, WIDE(uchar))
}

OUT_OF_LINE V gather(const global uchar* data, int type, Longs offsets) {
  if (type == kF32) RETURN_GATHERED(convert_V, float, Floats)
  if (type == kF16) RETURN_GATHERED(from_f16, ushort, Halves)
  if (type == kBF16) RETURN_GATHERED(from_bf16, ushort, Halves)
#if HAS_F64
  if (type == kF64) RETURN_GATHERED(convert_V, double, WIDE(double))
#endif
  const V integers = convert_V(gather_integers(data, type, offsets));
  return type == kBool ? min(integers, (V)1) : integers;  // any byte but 0 is true
}

OUT_OF_LINE V load_strided(const global uchar* data, int type, long at, long lane_step, int lanes) {
  if (lane_step == 0 && type == kReal) return *((const global real*)data + at);
  if (lane_step == 1 && type >= kU8 && lanes == LANES) {
    return min(convert_V(WIDE(vload)(0, data + at)), (V)(type == kBool ? 1 : 255));
  }
  return gather(data, type, lane_offsets(at, lane_step, lanes));
}

#define PLACE(i) to[offsets.s##i] = elements.s##i
#define SCATTER(Element, Elements, value)       \
  {                                             \
    global Element* to = (global Element*)data; \
    const Elements elements = value;            \
    EACH_LANE(PLACE);                           \
  }

OUT_OF_LINE void store_strided(global uchar* data, int type, long at, long lane_step, int lanes,
                               V value) {
  const Longs offsets = lane_offsets(at, lane_step, lanes);
  if (type == kF32) SCATTER(float, Floats, WIDE(convert_float)(value))
  if (type == kF16 || type == kBF16) {
    SCATTER(ushort, Halves, type == kF16 ? to_f16(value) : to_bf16(value))
  }
#if HAS_F64
  if (type == kF64) SCATTER(double, WIDE(double), WIDE(convert_double)(value))
#endif
}

// ---- Whole vectors ----

// vloadn may assume no more than an element's alignment, so a GPU splits it into scalar loads.
#define IS_ALIGNED(Elements, address) (GROUP_SIZE > 1 && (size_t)(address) % sizeof(Elements) == 0)
#define LOAD_VECTOR(Elements, from) \
  (IS_ALIGNED(Elements, from) ? *(const global Elements*)(from) : WIDE(vload)(0, from))
#define STORE_VECTOR(Elements, to, value) \
  (IS_ALIGNED(Elements, to) ? (void)(*(global Elements*)(to) = value) : WIDE(vstore)(value, 0, to))

INLINE V load(View view, long position, int lanes) {
  const long at = view.at + position * view.step;
  const int dense_type = lanes == LANES ? view.dense_type : kAbsent;
  if (dense_type == kReal) return LOAD_VECTOR(V, (const global real*)view.data + at);
  if (!IS_F64 && (dense_type == kF16 || dense_type == kBF16)) {
    const Halves bits = LOAD_VECTOR(Halves, (const global ushort*)view.data + at);
    return dense_type == kF16 ? from_f16(bits) : from_bf16(bits);
  }
  return load_strided(view.data, view.type, at, view.lane_step, lanes);
}

INLINE V load_or(V otherwise, View view, long position, int lanes) {
  return view.type == kAbsent ? otherwise : load(view, position, lanes);
}

INLINE void store(View view, long position, int lanes, V value) {
  const long at = view.at + position * view.step;
  const int dense_type = lanes == LANES ? view.dense_type : kAbsent;
  if (dense_type == kReal) {
    STORE_VECTOR(V, (global real*)view.data + at, value);
  } else if (!IS_F64 && (dense_type == kF16 || dense_type == kBF16)) {
    const Halves bits = dense_type == kF16 ? to_f16(value) : to_bf16(value);
    STORE_VECTOR(Halves, (global ushort*)view.data + at, bits);
  } else {
    store_strided(view.data, view.type, at, view.lane_step, lanes, value);
  }
}

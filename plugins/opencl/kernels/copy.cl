// Copies between any two layouts, an element at a time.

#define COPY(Element) *(global Element*)to = *(const global Element*)from

kernel void run(const global uchar* source, global uchar* target, CopyPlan plan) {
  const long per_group = get_local_size(0) * plan.elements_per_item;
  const long first = get_group_id(0) * per_group;
  const long end = min(first + per_group, plan.count);
  for (long element = first + item(); element < end; element += get_local_size(0)) {
    const global uchar* from = source + plan.from;
    global uchar* to = target + plan.to;
    long rest = element;
    for (int d = 0; d < plan.rank; ++d) {
      const long i = split_off(&rest, plan.sizes[d]);
      from += i * plan.from_strides[d];
      to += i * plan.to_strides[d];
    }
    switch (plan.element_size) {
      case 1: COPY(uchar); break;
      case 2: COPY(ushort); break;
      case 4: COPY(uint); break;
      default: COPY(ulong);
    }
  }
}

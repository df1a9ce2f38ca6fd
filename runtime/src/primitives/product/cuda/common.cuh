// The argument of the matrix product's kernels. This follows the prelude of generated kernels.

// What the factors are multiplied as, and what their sums are kept as.
using Stored = Type0;
using Total = op::Computed<Stored>;

// How a tensor's elements are stored, if not as the kernel's own type.
enum Format : u64 { Own, F16, BF16 };

// An element of a factor, or the way from one to another: a byte's address, and the indices in all
// windows as fields of one word. Both are linear in the loops, so these add up.
struct alignas(16) Spot {
  u64 address, windows;
};
// Added to a spot, takes it out of the first window, which every factor has for that purpose.
constexpr u64 OUTSIDE = ~u64(0);

// A spot in each factor, and an element's offset in the result.
struct Spots {
  u64 a_address, a_windows, b_address, b_windows;
  i64 out;
};

struct Factor {
  u64 address, windows;
  // The top bit of each field, which is set unless the index is negative. `limits - windows` is a
  // word of the same kind, for how far each index is from its window's last.
  u64 signs, limits;
  Format format;
  // Whether it can be read in aligned chunks of 16 bytes, each wholly inside or outside.
  u64 is_packed;

  OP_INLINE bool contains(u64 indices) const {
    return (indices & (limits - indices) & signs) == signs;
  }
};

// Some of the loops as one count, which is below 2^30.
struct Group {
  u64 first, end, count;
};

struct Product {
  Factor a, b;
  void* out;
  Format out_format;
  // Whether each row of the result is made of aligned runs of 16 bytes' worth of totals.
  u64 out_is_packed;
  u64 adds;
  // A long sum is split into parts of so many terms, each of which has a result of its own.
  u64 parts, part_terms;
  const Total* part_sums;
  u64 stages;
  Group batch, rows, columns, depth;
  // Each group's are innermost first. The quotient of a division by `size` is found by multiplying.
  struct { u32 size, reciprocal; u64 shift; Spots step; } loops[12];

  OP_INLINE Spots at(const Group& group, u32 position) const {
    Spots spots = {};
#pragma unroll 1
    for (u32 index = group.first; index < u32(group.end); ++index) {
      const auto& loop = loops[index];
      const u32 outer = __umulhi(position, loop.reciprocal) >> u32(loop.shift);
      const u32 along = position - outer * loop.size;
      spots.a_address += along * loop.step.a_address, spots.a_windows += along * loop.step.a_windows;
      spots.b_address += along * loop.step.b_address, spots.b_windows += along * loop.step.b_windows;
      spots.out += along * loop.step.out;
      position = outer;
    }
    return spots;
  }

  template <int N> OP_INLINE void put(i64 offset, const op::Pack<Total, N>& sums) const {
    if constexpr (op::same<Total, f32>) {
      if (out_format == F16) return put((f16*)out + offset, sums);
      if (out_format == BF16) return put((bf16*)out + offset, sums);
    }
    put((Total*)out + offset, sums);
  }
  template <class S, int N> OP_INLINE void put(S* to, const op::Pack<Total, N>& sums) const {
    op::Pack<S, N> pack;
    if (adds) pack.load(to);
#pragma unroll
    for (int j = 0; j < N; ++j) pack.set(j, pack[j] + sums[j]);
    pack.store(to);
  }
};

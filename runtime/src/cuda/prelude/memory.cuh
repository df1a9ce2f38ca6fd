// Offsets, loads, stores and packs. `Index` and `PACKS` are set for each launch.

namespace op {

using Unsigned = Bits<Index>;

// The row-major offset of a position, followed by the size and the position of each further axis.
template <class I = Index> OP_INLINE I offset(i64 position = 0) { return I(position); }
template <class I = Index, class... Rest>
OP_INLINE I offset(i64 outer, i64 size, i64 position, Rest... rest) {
  return offset<I>(I(outer) * I(size) + I(position), rest...);
}

// Takes the last coordinate off a row-major position.
OP_INLINE Index take(Index& position, i64 size) {
  const Unsigned whole = position;
  position = whole / Unsigned(size);
  return whole - position * Unsigned(size);
}

// Maps a position in a group to the position in a tensor that is broadcast over it.
struct Stretch {
  i64 count;
  struct { i64 size, stride; } axes[8];

  OP_INLINE i64 at(i64 position) const {
    Index rest = position, result = 0;
#pragma unroll
    for (int axis = 0; axis < 8; ++axis) {
      if (axis >= count) break;
      const Index along = axis + 1 == count ? rest : take(rest, axes[axis].size);
      result += along * Index(axes[axis].stride);
    }
    return result;
  }
};

// What a pointer to const points at stays the same throughout the kernel.
template <class W, class S> OP_INLINE W read(const S* from) { return __ldg((const W*)from); }
template <class W, class S> OP_INLINE W read(S* from) { return *(const W*)from; }

template <int BYTES>
using Word =
    Either<BYTES == 1, u8, Either<BYTES == 2, unsigned short, Either<BYTES == 4, u32, u64>>>;

template <class S> OP_INLINE Computed<S> load(const S* from) {
  return from_bits<S>(read<Word<sizeof(S)>>(from));
}
template <class S> OP_INLINE Computed<S> load(S* from) {
  return from_bits<S>(read<Word<sizeof(S)>>(from));
}
template <class S> OP_INLINE void store(S* to, Computed<S> value) {
  *(Word<sizeof(S)>*)to = to_bits<S>(value);
}
template <class S> OP_INLINE S* item(S* const* list, i64 position) {
  return (S*)read<u64>(list + position);
}

template <class Monoid, class S> OP_INLINE void update(S* at, Computed<S> value) {
  store(at, Monoid()(load(at), value));
}

template <class Monoid, class T> OP_INLINE void update_atomically(T* at, Computed<T> value) {
  if constexpr (sizeof(T) == 1) {
    // No atomic takes one byte, so the host launches the ordered kernel for such types.
    __trap();
  } else if constexpr (same<Monoid, Sum>) atomicAdd((Wrapping<T>*)at, Wrapping<T>(value));
  else if constexpr (!is_float<T> && same<Monoid, Max>) atomicMax(at, value);
  else if constexpr (!is_float<T>) atomicMin(at, value);
  else {
    for (Bits<T> seen = *(volatile Bits<T>*)at;;) {
      const Bits<T> expected = seen, wanted = to_bits<T>(Monoid()(from_bits<T>(seen), value));
      if (wanted == expected) break;
      seen = atomicCAS((Bits<T>*)at, expected, wanted);
      if (seen == expected) break;
    }
  }
}

template <class... S> __device__ constexpr int widest() {
  int bytes = 1;
  ((bytes = sizeof(S) > bytes ? sizeof(S) : bytes), ...);
  return bytes;
}
// The elements of a pack: as many as one 128-bit access moves. The host reckons the same.
template <class... S> __device__ constexpr int width(int most) {
  return !PACKS ? 1 : 16 / widest<S...>() < most ? 16 / widest<S...>() : most;
}
// The packs that a thread holds of a row, given room for so many 4-byte elements. Single elements
// get half of it, as each needs an address too. The host reckons the same.
template <class... S> __device__ constexpr int slots(int elements, int width) {
  return elements * 4 / widest<f32, S...>() / (width == 1 ? 2 : width);
}

OP_INLINE i64 length(i64 start, i64 end) {
  return end > start ? min(u64(end) - u64(start), u64(1) << 62) : 0;
}
OP_INLINE i64 packs(i64 length, int width) { return u64(length + width - 1) / width; }
template <int WIDTH, class I> OP_INLINE int pack_length(I pack, i64 length) {
  return WIDTH == 1 ? 1 : min(I(I(length) - pack * WIDTH), I(WIDTH));
}

// N elements in registers, zeros at first. They keep their stored form, so that a load needs no
// waiting until an element is used.
template <class S, int N> struct Pack {
  static constexpr int SIZE = sizeof(S), BYTES = N * SIZE;
  static constexpr u32 MASK = SIZE >= 4 ? ~0u : (1u << 8 * (SIZE % 4)) - 1;
  u32 words[(BYTES + 3) / 4] = {};

  OP_INLINE Bits<S> bits(u32 j) const {
    if constexpr (SIZE == 8) return words[2 * j] | u64(words[2 * j + 1]) << 32;
    else return words[j / (4 / SIZE)] >> j % (4 / SIZE) * 8 * SIZE & MASK;
  }
  OP_INLINE void set_bits(u32 j, Bits<S> bits) {
    if constexpr (SIZE == 8) {
      words[2 * j] = bits, words[2 * j + 1] = bits >> 32;
    } else {
      u32& word = words[j / (4 / SIZE)];
      const u32 shift = j % (4 / SIZE) * 8 * SIZE;
      word = (word & ~(MASK << shift)) | bits << shift;
    }
  }
  OP_INLINE Computed<S> operator[](u32 j) const { return from_bits<S>(bits(j)); }
  OP_INLINE void set(u32 j, Computed<S> value) { set_bits(j, to_bits<S>(value)); }
  template <class Monoid> OP_INLINE void update(u32 j, Computed<S> value) {
    set(j, Monoid()((*this)[j], value));
  }

  // The forms with only an address need it aligned.
  template <class Stored> OP_INLINE void load(Stored* from) {
    if constexpr (BYTES >= 16) {
#pragma unroll
      for (int k = 0; k < BYTES / 4; k += 4) {
        const uint4 quad = read<uint4>(from + k * 4 / SIZE);
        words[k] = quad.x, words[k + 1] = quad.y, words[k + 2] = quad.z, words[k + 3] = quad.w;
      }
    } else if constexpr (BYTES == 8) {
      const uint2 pair = read<uint2>(from);
      words[0] = pair.x, words[1] = pair.y;
    } else words[0] = read<Word<BYTES>>(from);
  }
  OP_INLINE void store(S* to) const {
    if constexpr (BYTES >= 16) {
#pragma unroll
      for (int k = 0; k < BYTES / 4; k += 4) {
        ((uint4*)to)[k / 4] = uint4{words[k], words[k + 1], words[k + 2], words[k + 3]};
      }
    } else if constexpr (BYTES == 8) *(uint2*)to = uint2{words[0], words[1]};
    else *(Word<BYTES>*)to = words[0];
  }

  static OP_INLINE bool moves_whole(const S* at, int count) {
    return N == 1 || (count == N && u64(at) % (BYTES < 16 ? BYTES : 16) == 0);
  }
  template <class Stored> OP_INLINE void load(Stored* from, int count, i64 step = 1) {
    if (N == 1 || (step == 1 && moves_whole(from, count))) return load(from);
    const Bits<S> first = read<Word<SIZE>>(from);
#pragma unroll
    for (int j = 0; j < N; ++j) {
      set_bits(j, j == 0 || j >= count || step == 0 ? first : read<Word<SIZE>>(from + j * step));
    }
  }
  OP_INLINE void store(S* to, int count) const {
    if (moves_whole(to, count)) return store(to);
#pragma unroll
    for (int j = 0; j < N; ++j) {
      if (j < count) *(Word<SIZE>*)(to + j) = bits(j);
    }
  }

  template <class Monoid, class... Count> OP_INLINE void merge_into(S* at, Count... count) const {
    Pack merged;
    merged.load(at, count...);
#pragma unroll
    for (int j = 0; j < N; ++j) merged.template update<Monoid>(j, (*this)[j]);
    merged.store(at, count...);
  }
};

// The block's memory for local tensors: shared memory, unless the host gave it `stride` bytes.
OP_INLINE u8* arena(u8* overflow, i64 stride) {
  extern __shared__ uint4 shared_arena[];
  return stride == 0 ? (u8*)shared_arena : overflow + blockIdx.x * stride;
}
template <class T> OP_INLINE void clear(T* local, i64 bytes, int lane, int lanes) {
  for (i64 at = lane; at < bytes / i64(sizeof(T)); at += lanes) store(local + at, T(0));
}

}  // namespace op

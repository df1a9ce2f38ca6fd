// A factor's share of one step in shared memory. The host defines TILE, the side of a block's square
// of the result, and for each factor whether its elements are neighbours along the depth, k.

// Two warps down and the rest across, each with a strip of the tile.
constexpr int WARP_ROWS = TILE / 2, WARP_COLUMNS = 32, THREADS = 2 * TILE;
// The elements that one 128-bit access moves, and those along k that make one step.
constexpr int CHUNK = 16 / sizeof(Stored), DEPTH = 4 * CHUNK;
constexpr bool TENSOR_CORES = (op::same<Stored, f16> && __CUDA_ARCH__ >= 750) ||
                              (op::same<Stored, bf16> && __CUDA_ARCH__ >= 800);
// Without tensor cores, the neighbouring elements that a thread reads at once.
constexpr int RUN = CHUNK < 4 ? CHUNK : 4;
// Whether copies to shared memory run in the background.
constexpr bool ASYNCHRONOUS = __CUDA_ARCH__ >= 800;

OP_INLINE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Unless `is_inside`, it writes zeros and reads nothing.
template <int BYTES> OP_INLINE void start_copy(Stored* to, u64 from, bool is_inside) {
  const u32 read = is_inside ? BYTES : 0;
  if constexpr (BYTES == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(shared_address(to)), "l"(from), "r"(read) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 :: "r"(shared_address(to)), "l"(from), "n"(BYTES), "r"(read) : "memory");
  }
}
OP_INLINE void end_step_of_copies() {
  if constexpr (ASYNCHRONOUS) asm volatile("cp.async.commit_group;" ::: "memory");
}
template <int PENDING> OP_INLINE void await_copies() {
  if constexpr (ASYNCHRONOUS) asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory");
}

// Where a factor's elements are: each is at the sum of a spot across the tile and one along k. Those
// along k are there for two steps. A packed factor has a spot for each chunk of a line.
template <bool ALONG_K> struct Map {
  Spot across[TILE], along[2][DEPTH];

  static OP_INLINE void set(Spot* spots, bool by_chunks, u32 position, Spot spot) {
    if (!by_chunks || position % CHUNK == 0) spots[by_chunks ? position / CHUNK : position] = spot;
  }
  OP_INLINE void set_across(const Factor& factor, u32 position, Spot spot, bool exists) {
    spot = {factor.address + spot.address, factor.windows + (exists ? spot.windows : OUTSIDE)};
    set(across, !ALONG_K && factor.is_packed, position, spot);
  }
  OP_INLINE void set_along(const Factor& factor, u32 step, u32 k, Spot spot, bool exists) {
    spot.windows = exists ? spot.windows : OUTSIDE;
    set(along[step % 2], ALONG_K && factor.is_packed, k, spot);
  }
};

// TILE by DEPTH elements, in lines that run the same way as in the factor.
template <bool ALONG_K> struct Panel {
  static constexpr int LINE = ALONG_K ? DEPTH : TILE;
  // Threads that read at once are 2^SPREAD chunks apart, or half that. Each 128 bytes are permuted
  // by that part of their address, which gives those threads different banks.
  static constexpr int SPREAD = !ALONG_K ? (TILE == 64 ? 3 : 4) : TENSOR_CORES || RUN == 2 ? 3 : 4;
  uint4 chunks[TILE * DEPTH / CHUNK];

  // Where an element is, in bytes.
  static OP_INLINE u32 place(u32 position) {
    const u32 byte = position * sizeof(Stored);
    return ALONG_K || TENSOR_CORES ? byte ^ (byte >> SPREAD & 7 * 16) : byte;
  }
  static OP_INLINE u32 place(u32 across, u32 k) {
    return place(ALONG_K ? across * LINE + k : k * LINE + across);
  }
  // The element whose position is the sum of two that share no bit. The permutation is linear, so a
  // thread's `own` place is worked out once, and most of a literal `shift` is a literal offset.
  OP_INLINE Stored* at(u32 own, u32 shift) {
    return (Stored*)((char*)chunks + (own ^ shift % 128) + shift / 128 * 128);
  }

  OP_INLINE void fill(const Factor& factor, const Map<ALONG_K>& map, u32 step) {
    const Spot* lines = ALONG_K ? map.across : map.along[step % 2];
    const Spot* within = ALONG_K ? map.along[step % 2] : map.across;
    if (factor.is_packed) return fill<Stored, CHUNK>(factor, lines, within);
    if constexpr (op::same<Stored, f32>) {
      if (factor.format == F16) return fill<f16, 1>(factor, lines, within);
      if (factor.format == BF16) return fill<bf16, 1>(factor, lines, within);
    }
    fill<Stored, 1>(factor, lines, within);
  }

  // Neighbouring threads take neighbouring pieces of COUNT elements, which are stored as S.
  template <class S, int COUNT>
  OP_INLINE void fill(const Factor& factor, const Spot* lines, const Spot* within) {
    constexpr int PIECES = LINE / COUNT, LINES_AT_ONCE = THREADS / PIECES;
    constexpr int TURNS = TILE * DEPTH / COUNT / THREADS, BATCH = TURNS < 4 ? TURNS : 4;
    constexpr bool WAITS = !ASYNCHRONOUS || !op::same<S, Stored> || COUNT * sizeof(S) < 4;
    const Spot own = within[threadIdx.x % PIECES];
#pragma unroll 1
    for (int first = 0; first < TURNS; first += BATCH) {
      const auto to = [&](int turn) {
        return at(place(threadIdx.x * COUNT), place((first + turn) * THREADS * COUNT));
      };
      // A batch of loads is issued before any store, so that their latencies overlap.
      op::Pack<S, COUNT> pieces[BATCH];
#pragma unroll
      for (int turn = 0; turn < BATCH; ++turn) {
        const Spot line = lines[(first + turn) * LINES_AT_ONCE + threadIdx.x / PIECES];
        const u64 from = line.address + own.address;
        const bool is_inside = factor.contains(line.windows + own.windows);
        if constexpr (!WAITS) start_copy<COUNT * sizeof(S)>(to(turn), from, is_inside);
        else if (is_inside) pieces[turn].load((const S*)from);
      }
#pragma unroll
      for (int turn = 0; turn < BATCH; ++turn) {
        if constexpr (!op::same<S, Stored>) op::store(to(turn), pieces[turn][0]);
        else if constexpr (WAITS) pieces[turn].store(to(turn));
      }
    }
  }
};

// 32 rows of a warp's sums, on their way from its registers to whole sectors of the result.
struct Patch {
  static constexpr int PACK = 16 / sizeof(Total);
  uint4 chunks[32][WARP_COLUMNS / PACK];

  OP_INLINE Total* at(u32 row, u32 column) {
    return (Total*)&chunks[row][column / PACK ^ row % 4 * 2 ^ (row & 4)] + column % PACK;
  }
};

// Teams of threads, their reductions, and failed checks.

namespace op {

constexpr int MOST_THREADS = 512;
// The terms that a sum takes in plain order before it adds them to its total.
constexpr int RUN = 64;
// The values that the record of a failed check has room for.
constexpr int MOST_VALUES = 63;

OP_INLINE Index thread() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }
OP_INLINE Index threads() { return Index(gridDim.x) * blockDim.x; }
template <class I> OP_INLINE I run_end(I start, I end, int step) {
  return Bits<I>(end) - Bits<I>(start) > Bits<I>(RUN * step) ? start + RUN * step : end;
}

template <class T> OP_INLINE T shuffle(u32 mask, T value, int distance) {
  return T(__shfl_xor_sync(mask, Either<sizeof(T) == 1, int, T>(value), distance));
}

// A word for each thread of the block, through which warps meet. All reductions of a kernel use the
// same few, so that they never crowd out its arena.
template <class W, int NUMBER = 0> OP_INLINE W* mailboxes() {
  __shared__ W words[MOST_THREADS];
  return words;
}
template <class T> OP_INLINE void post(T value) {
  mailboxes<Bits<T>>()[threadIdx.x] = to_bits<T>(value);
}
template <class T> OP_INLINE void collect(T& value, int thread) {
  value = from_bits<T>(mailboxes<Bits<T>>()[thread]);
}

// In lockstep, all threads of a block meet each barrier and shuffle. A free team goes its own way,
// and is at most a warp or else the whole block.
enum Pace { Free, Lockstep };

// The threads of a block whose numbers differ only in the bits from `stride` up to `size * stride`.
template <Pace PACE> struct Team {
  int size, stride;
  // This thread's place in the team, and the team's in the block.
  int lane, index;
  // In lockstep, a team past the last row goes through the motions of that row and stores nothing.
  bool has_row;

  static OP_INLINE Team for_rows(int size) {
    return {size, 1, int(threadIdx.x) & (size - 1), int(threadIdx.x / size), true};
  }
  static OP_INLINE Team for_columns(int size) {
    const int stride = blockDim.x / size;
    return {size, stride, int(threadIdx.x / stride), int(threadIdx.x) & (stride - 1), true};
  }
  OP_INLINE int teams() const { return blockDim.x / size; }
  // The threads that have this one's lane, one from each team.
  OP_INLINE Team<Lockstep> across() const {
    return {teams(), stride == 1 ? size : 1, index, lane, true};
  }

  OP_INLINE Index first_row() const { return Index(blockIdx.x) * teams(); }
  OP_INLINE Index row_step() const { return Index(gridDim.x) * teams(); }
  OP_INLINE Index enter(Index first, Index rows) {
    has_row = first + index < rows;
    return has_row ? first + index : rows - 1;
  }
  OP_INLINE bool leads() const { return has_row && lane == 0; }

  OP_INLINE u32 mask() const {
    if (PACE == Lockstep || size >= 32) return ~0u;
    return ((1u << size) - 1) << (threadIdx.x % 32 - lane);
  }
  OP_INLINE bool spans_warps() const { return size > 1 && size * stride > 32; }
  OP_INLINE void sync() const {
    if (spans_warps()) __syncthreads();
    else __syncwarp(mask());
  }

  // Every thread gets the same bits, because `combine` is commutative and the order is fixed.
  template <class V, class Combine> OP_INLINE V reduce(V value, Combine combine) const {
    const int end = size * stride;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      if (distance >= stride && distance < end) {
        value = combine(value, shuffle(mask(), value, distance));
      }
    }
    if (!spans_warps()) return value;

    __syncthreads();
    post(value);
    __syncthreads();
    const int step = max(stride, 32), first = threadIdx.x & ~(end - step);
    collect(value, first);
#pragma unroll 1
    for (int other = step; other < end; other += step) {
      V theirs;
      collect(theirs, first + other);
      value = combine(value, theirs);
    }
    return value;
  }
};

template <class Monoid, class T> struct Fold {
  T value = Monoid::template identity<T>();

  OP_INLINE void add(T term) { value = Monoid()(value, term); }
  OP_INLINE T result() const { return value; }
  template <Pace PACE> OP_INLINE T result(const Team<PACE>& team) const {
    return team.reduce(value, Monoid());
  }
};

// Runs of terms go into a compensated total, so the error does not grow with their number.
template <class T> struct Fold<Sum, T> {
  T run = 0, total = 0, excess = 0;

  OP_INLINE void add(T term) { run = op::add(run, term); }
  OP_INLINE void end_run() {
    if constexpr (is_float<T>) {
      const T term = run - excess, sum = total + term;
      excess = is_finite(sum) ? (sum - total) - term : T(0);
      total = sum, run = 0;
    }
  }
  OP_INLINE T result() const { return op::add(total, run); }
  template <Pace PACE> OP_INLINE T result(const Team<PACE>& team) const {
    return team.reduce(result(), Sum());
  }
};

template <class T> struct Candidate {
  T value;
  i64 position;
};
template <class T> OP_INLINE Candidate<T> shuffle(u32 mask, Candidate<T> own, int distance) {
  return {shuffle(mask, own.value, distance), shuffle(mask, own.position, distance)};
}
template <class T> OP_INLINE void post(Candidate<T> own) {
  post(own.value);
  mailboxes<u64, 1>()[threadIdx.x] = own.position;
}
template <class T> OP_INLINE void collect(Candidate<T>& theirs, int thread) {
  collect(theirs.value, thread);
  theirs.position = mailboxes<u64, 1>()[thread];
}

// NaN beats every number, and of equals the first wins.
template <bool GREATEST, class T> struct Winner {
  static constexpr i64 NOWHERE = ~u64(0) >> 1;
  Candidate<T> best = {GREATEST ? least<T>() : greatest<T>(), NOWHERE};

  static OP_INLINE bool beats(T a, T b) { return (GREATEST ? a > b : a < b) || (a != a && b == b); }
  OP_INLINE Candidate<T> operator()(Candidate<T> a, Candidate<T> b) const {
    const bool first = a.position < b.position ? !beats(b.value, a.value) : beats(a.value, b.value);
    return {first ? a.value : b.value, first ? a.position : b.position};
  }
  OP_INLINE void add(T term, i64 position) {
    if (best.position == NOWHERE || beats(term, best.value)) best = {term, position};
  }
  OP_INLINE i64 result() const { return best.position == NOWHERE ? 0 : best.position; }
  template <Pace PACE> OP_INLINE i64 result(const Team<PACE>& team) const {
    return Winner{team.reduce(best, *this)}.result();
  }
};
struct ArgMax;
struct ArgMin;
template <class T> struct Fold<ArgMax, T> : Winner<true, T> {};
template <class T> struct Fold<ArgMin, T> : Winner<false, T> {};

// Sums what each thread has gathered for the same N elements, as the block's row of `parts`.
template <class T, int N> OP_INLINE void leave_part(T* parts, const Pack<T, N>& sums) {
  const auto block = Team<Lockstep>::for_rows(blockDim.x);
#pragma unroll
  for (int j = 0; j < N; ++j) {
    const T sum = block.reduce(sums[j], Sum());
    if (block.leads()) store(parts + blockIdx.x * N + j, sum);
  }
}

// Likewise for a row that each team holds.
template <class T, int WIDTH, int SLOTS, Pace PACE>
OP_INLINE void leave_part(T* parts, Pack<T, WIDTH> (&row)[SLOTS], i64 length,
                          const Team<PACE>& team) {
  const auto peers = team.across();
#pragma unroll
  for (int slot = 0; slot < SLOTS; ++slot) {
    if (slot * team.size * WIDTH >= length) break;
#pragma unroll
    for (int j = 0; j < WIDTH; ++j) row[slot].set(j, peers.reduce(row[slot][j], Sum()));
    const int first = (team.lane + slot * team.size) * WIDTH;
    if (peers.leads() && first < length) row[slot].store(parts + blockIdx.x * length + first);
  }
}

template <class T> OP_INLINE u64 word(T value) {
  if constexpr (is_float<T>) return to_bits<f64>(value);
  else return i64(value);
}

// What the runtime tells every kernel.
struct Launch {
  // All ones until a check fails. Then the number of that launch, of the fault, and its values.
  u64* record;
  // How many earlier launches have checks whose outcome the host has not read.
  u64 number;

  // A kernel may rely on the checks of earlier ones. Its own never make this true, so all agree.
  OP_INLINE bool is_cancelled() const { return number != 0 && *(volatile u64*)record < number; }

  // Each word of the record holds 16 bits below the position, so that with no lock the least
  // position wins every one of them.
  OP_INLINE void record_fault(i64 position, int fault, const u64* values, int count) const {
    const u64 rank = u64(position) << 16;
    if (atomicMin(record + 1, rank | fault) < rank) return;
    atomicMin(record, number);
#pragma unroll
    for (int piece = 0; piece < 4 * min(count, MOST_VALUES); ++piece) {
      atomicMin(record + 2 + piece, rank | (values[piece / 4] >> piece % 4 * 16 & 0xffff));
    }
  }
  template <class... T> OP_INLINE void refuse(i64 position, int fault, T... values) const {
    const u64 words[] = {word(values)..., 0};
    record_fault(position, fault, words, sizeof...(T));
  }
};

// A check that failed while a team shared a loop. The team leaves together, after the loop.
template <int VALUES> struct Failure {
  i64 step = greatest<i64>();
  int fault = 0;
  u64 values[VALUES + 1] = {};

  template <class... T> OP_INLINE void note(i64 at, int number, T... quoted) {
    step = at, fault = number;
    int next = 0;
    ((values[next++] = word(quoted)), ...);
  }
  // Records the team's first failure, and tells all of it whether there was one.
  OP_INLINE bool report(const Team<Free>& team, const Launch& launch, i64 position) const {
    const i64 first = team.reduce(step, Min());
    if (first == greatest<i64>()) return false;
    if (first == step) launch.record_fault(position, fault, values, VALUES);
    return true;
  }
};

}  // namespace op

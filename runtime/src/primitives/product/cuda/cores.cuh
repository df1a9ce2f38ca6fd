// A warp's sums, on ordinary cores and on tensor cores. In both, eight groups of four lanes take
// the rows, and the lanes of a group the columns.

OP_INLINE u32 lane() { return threadIdx.x % 32; }

struct PlainCores {
  static constexpr int ROWS = WARP_ROWS / 8, COLUMNS = WARP_COLUMNS / 4;
  Total sums[ROWS][COLUMNS] = {};

  // A thread's rows and columns come in runs, each of which one access reads.
  static OP_INLINE u32 row(int i) { return (i / RUN * 8 + lane() / 4) * RUN + i % RUN; }
  static OP_INLINE u32 column(int j) { return (j / RUN * 4 + lane() % 4) * RUN + j % RUN; }

  // RUN by RUN elements of a factor.
  template <bool ALONG_K> struct Square {
    op::Pack<Stored, RUN> lines[RUN];

    OP_INLINE void read(Panel<ALONG_K>& panel, u32 own, u32 across, u32 k) {
#pragma unroll
      for (int line = 0; line < RUN; ++line) {
        const u32 shift = ALONG_K ? panel.place(across + line, k) : panel.place(across, k + line);
        lines[line].load(panel.at(panel.place(own, 0), shift));
      }
    }
    OP_INLINE Total at(int across, int k) const {
      return ALONG_K ? lines[across][k] : lines[k][across];
    }
  };

  OP_INLINE void add(Panel<A_ALONG_K>& a, u32 top, Panel<B_ALONG_K>& b, u32 left) {
#pragma unroll 1
    for (int first = 0; first < DEPTH; first += RUN) {
      Square<A_ALONG_K> rows[ROWS / RUN];
#pragma unroll
      for (int i = 0; i < ROWS; i += RUN) rows[i / RUN].read(a, top + row(0), 8 * i, first);
#pragma unroll
      for (int j = 0; j < COLUMNS; j += RUN) {
        Square<B_ALONG_K> columns;
        columns.read(b, left + column(0), 4 * j, first);
#pragma unroll
        for (int at = 0; at < RUN * RUN * ROWS; ++at) {
          const int i = at % ROWS, within = at / ROWS % RUN, k = at / ROWS / RUN;
          Total& sum = sums[i][j + within];
          sum = op::mul_add(rows[i / RUN].at(i % RUN, k), columns.at(within, k), sum);
        }
      }
    }
  }

  OP_INLINE void leave(Patch& patch, int number) const {
#pragma unroll
    for (int at = 0; at < 4 * COLUMNS; at += RUN) {
      const int i = at / COLUMNS, j = at % COLUMNS;
      op::Pack<Total, RUN> run;
#pragma unroll
      for (int within = 0; within < RUN; ++within) run.set(within, sums[4 * number + i][j + within]);
      run.store(patch.at(row(i), column(j)));
    }
  }
};

// The layouts are those of `mma.m16n8k16` and `ldmatrix` in the PTX manual.
template <class S> struct TensorCores {
  static constexpr int ROWS = WARP_ROWS / 16, COLUMNS = WARP_COLUMNS / 8;
  f32 sums[ROWS][COLUMNS][4] = {};

  // 16 by 16 elements as four matrices of 8 by 8, in the order in which `mma` takes them: for `a`
  // the second is further across, and for `b` further along k.
  template <bool IS_A> struct Fragment {
    u32 words[4];

    template <bool ALONG_K> OP_INLINE void read(Panel<ALONG_K>& panel, u32 own, u32 across, u32 k) {
      const u32 line = lane() % 8, odd = lane() & 8, late = lane() / 16 * 8;
      const u32 own_across = own + (IS_A ? odd : late) + (ALONG_K ? line : 0);
      const u32 own_k = (IS_A ? late : odd) + (ALONG_K ? 0 : line);
      const Stored* row = panel.at(panel.place(own_across, own_k), panel.place(across, k));
#define LOAD_MATRICES(form)                                                                \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];"  \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])            \
               : "r"(shared_address(row)) : "memory")
      if constexpr (ALONG_K) LOAD_MATRICES("");
      else LOAD_MATRICES(".trans");
    }
  };

  static OP_INLINE void multiply(f32 (&sum)[4], const u32* a, const u32* b) {
#define MULTIPLY(shape, type, factors, ...)                                                \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "             \
               "{%0, %1, %2, %3}, " factors ", {%0, %1, %2, %3};"                          \
               : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3]) : __VA_ARGS__)
#define MULTIPLY_16(type)                                                                  \
  MULTIPLY("m16n8k16", type, "{%4, %5, %6, %7}, {%8, %9}",                                 \
           "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
    if constexpr (op::same<S, bf16>) MULTIPLY_16("bf16");
    else if constexpr (__CUDA_ARCH__ >= 800) MULTIPLY_16("f16");
    else {
      MULTIPLY("m16n8k8", "f16", "{%4, %5}, {%6}", "r"(a[0]), "r"(a[1]), "r"(b[0]));
      MULTIPLY("m16n8k8", "f16", "{%4, %5}, {%6}", "r"(a[2]), "r"(a[3]), "r"(b[1]));
    }
  }

  OP_INLINE void add(Panel<A_ALONG_K>& a, u32 top, Panel<B_ALONG_K>& b, u32 left) {
#pragma unroll
    for (int k = 0; k < DEPTH; k += 16) {
      Fragment<false> columns[COLUMNS / 2];
#pragma unroll
      for (int j = 0; j < COLUMNS / 2; ++j) columns[j].read(b, left, 16 * j, k);
#pragma unroll
      for (int i = 0; i < ROWS; ++i) {
        Fragment<true> rows;
        rows.read(a, top, 16 * i, k);
#pragma unroll
        for (int j = 0; j < COLUMNS; ++j) {
          multiply(sums[i][j], rows.words, columns[j / 2].words + j % 2 * 2);
        }
      }
    }
  }

  OP_INLINE void leave(Patch& patch, int number) const {
#pragma unroll
    for (int at = 0; at < 4 * COLUMNS; ++at) {
      const int eight = at / COLUMNS, j = at % COLUMNS;
      const f32* pair = sums[2 * number + eight / 2][j] + eight % 2 * 2;
      *(float2*)patch.at(8 * eight + lane() / 4, 8 * j + lane() % 4 * 2) = {pair[0], pair[1]};
    }
  }
};

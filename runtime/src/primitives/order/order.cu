#define TILE 2048
#define MERGE_STEPS 8

// Unsigned keys whose ascending order is the elements'. The zeros tie, and any NaN is greatest.
template <typename Bits> __device__ Bits float_key(Bits bits, Bits infinity) {
    Bits sign = ~(~(Bits)0 >> 1), magnitude = bits & ~sign;
    return magnitude > infinity ? ~(Bits)0 : bits & sign ? sign - magnitude : sign + magnitude;
}
__device__ inline u32 key_of(float x) { return float_key<u32>(__float_as_uint(x), 0xffu << 23); }
__device__ inline u64 key_of(double x) { return float_key<u64>(__double_as_longlong(x), 0x7ffull << 52); }
__device__ inline u32 key_of(int x) { return (u32)x ^ 1u << 31; }
__device__ inline u64 key_of(long long x) { return (u64)x ^ 1ull << 63; }
__device__ inline u32 key_of(unsigned char x) { return x; }
typedef decltype(key_of(Element())) Key;

// Each row as sorted runs, which stand for `span` elements each and hold the first `k` of them.
struct Runs {
    Key* keys; // Null when one run covers the row, as only its indices are wanted.
    u64* indices;
    u64 rows, n, k, span, pitch;

    __device__ u64 per_row() const { return (n + span - 1) / span; }

    __device__ void store(u64 row, u64 run, u64 place, Key key, u64 index) const {
        u64 at = row * pitch + run * min(span, k) + place;
        indices[at] = index;
        if (keys) keys[at] = key;
    }
};

// How many of the `span` elements from `start` on exist.
__device__ inline u64 covered(u64 start, u64 span, u64 n) {
    return start < n ? min(span, n - start) : 0;
}

struct Tile {
    Key keys[TILE];
    u32 positions[TILE]; // Within the run. They break ties, which makes the network stable.

    // A warp compares slots that differ in one bit, and so would use half of the banks twice.
    // Mirroring every other group of 32 sends those to the other half.
    static __device__ u32 place(u32 slot) { return __popc(slot / WARP) % 2 ? slot ^ (WARP - 1) : slot; }

    __device__ void put_in_order(u32 low, u32 high) {
        low = place(low), high = place(high);
        Key a = keys[low], b = keys[high];
        u32 p = positions[low], q = positions[high];
        if (a > b || (a == b && p > q)) {
            keys[low] = b, keys[high] = a;
            positions[low] = q, positions[high] = p;
        }
    }

    // A bitonic network over each 2^span_bits of the first `used` slots. Once sorted stretches reach
    // 2^keep_bits, a merge keeps only its lower half, so a small k does a fraction of the work.
    __device__ void sort(u32 used, u32 span_bits, u32 keep_bits) {
        for (u32 bits = 1; bits <= span_bits; bits++) {
            u32 merges = used >> bits, half = 1u << (bits - 1);
            u32 in_bits = min(bits - 1, keep_bits), last = (1u << in_bits) - 1;
            for (u32 pair = threadIdx.x; pair < merges << in_bits; pair += THREADS) {
                u32 base = pair >> in_bits << bits, offset = pair & last;
                put_in_order(base + offset, base + half + last - offset);
            }
            __syncthreads();
            u32 pair_bits = min(bits, keep_bits) - 1;
            for (u32 gap = (last + 1) / 2; gap > 0; gap /= 2) {
                for (u32 pair = threadIdx.x; pair < merges << pair_bits; pair += THREADS) {
                    u32 base = pair >> pair_bits << bits, within = pair & ((1u << pair_bits) - 1);
                    u32 low = base + 2 * within - (within & (gap - 1));
                    put_in_order(low, low + gap);
                }
                __syncthreads();
            }
        }
    }
};

struct Tiles {
    Runs out; // `span` is a power of two, at most TILE.
    const Element* values;
    u64 descending;
};

// A block sorts as many runs at once as fill a tile.
KERNEL sort_tiles(Tiles args) {
    __shared__ Tile tile;
    const Runs out = args.out;
    const u32 span = out.span, span_bits = 31 - __clz(span), per_tile = TILE >> span_bits;
    const u32 keep_bits = 32 - __clz((u32)min(out.k, out.span) - 1);
    const u64 per_row = out.per_row(), runs = out.rows * per_row;
    const Key flip = args.descending ? ~(Key)0 : 0;

    for (u64 first = (u64)blockIdx.x * per_tile; first < runs; first += (u64)gridDim.x * per_tile) {
        // A tile holds either one run of a long row or several whole rows.
        const u64 first_row = first / per_row, run = first % per_row, start = run * span;
        const u32 used = (u32)min(runs - first, (u64)per_tile) << span_bits;
        const u32 length = covered(start, span, out.n), kept = min((u64)length, out.k);

        for (u32 slot = threadIdx.x; slot < used; slot += THREADS) {
            u32 position = slot & (span - 1);
            u64 at = (first_row + (slot >> span_bits)) * out.n + start + position;
            tile.keys[Tile::place(slot)] = position < length ? key_of(args.values[at]) ^ flip : ~(Key)0;
            tile.positions[Tile::place(slot)] = position;
        }
        __syncthreads();
        tile.sort(used, span_bits, keep_bits);
        for (u32 slot = threadIdx.x; slot < used; slot += THREADS) {
            u32 place = slot & (span - 1);
            u64 row = first_row + (slot >> span_bits);
            u32 at = Tile::place(slot);
            if (place < kept) out.store(row, run, place, tile.keys[at], start + tile.positions[at]);
        }
        __syncthreads();
    }
}

struct Merge {
    Runs out;
    const Key* keys; // Runs of half the span.
    const u64* indices;
    u64 pitch;
};

// Each thread finds where its few outputs begin in the two runs, then merges them. The left run has
// the lower indices, so it wins ties.
KERNEL merge_runs(Merge args) {
    const Runs out = args.out;
    const u64 half = out.span / 2, stride = min(half, out.k), per_row = out.per_row();
    const u64 pieces = (min(out.span, out.k) + MERGE_STEPS - 1) / MERGE_STEPS;

    for (u64 item = first_item<1>(); item < out.rows * per_row * pieces; item += item_stride<1>()) {
        const u64 row = item / pieces / per_row, run = item / pieces % per_row;
        const u64 lefts = min(covered(run * out.span, half, out.n), out.k);
        const u64 rights = min(covered(run * out.span + half, half, out.n), out.k);
        const u64 begin = item % pieces * MERGE_STEPS;
        const u64 end = min(begin + MERGE_STEPS, min(lefts + rights, out.k));
        if (begin >= end) continue;
        const u64 left = row * args.pitch + 2 * run * stride, right = left + stride;

        u64 low = begin > rights ? begin - rights : 0, high = min(begin, lefts);
        while (low < high) {
            u64 middle = (low + high) / 2;
            if (args.keys[left + middle] <= args.keys[right + begin - 1 - middle]) low = middle + 1;
            else high = middle;
        }
        for (u64 place = begin, i = low; place < end; place++) {
            u64 j = place - i;
            bool from_left = j == rights || (i < lefts && args.keys[left + i] <= args.keys[right + j]);
            u64 at = from_left ? left + i++ : right + j;
            out.store(row, run, place, args.keys[at], args.indices[at]);
        }
    }
}


// A radix sort of long rows: each pass orders them by one more byte of the key, and keeps ties as
// they were. It follows order.cu.

#define DIGITS THREADS
#define WARPS (THREADS / WARP)
#define ROUNDS (TILE / THREADS)

struct Pass {
    const Element* values; // Only for the first pass, whose indices are the positions.
    const Key* keys;
    const u32* indices;
    Key* next_keys; // Null in the last pass, which writes `out`.
    u32* next_indices;
    u64* out;
    // [rows, tiles, DIGITS]: how often each digit is in a tile, or then in all tiles up to that one.
    u32* counts;
    u64 rows, n, k, shift, descending;

    __device__ u32 tiles() const { return (n + TILE - 1) / TILE; }
    __device__ u32 digit(Key key) const { return key >> shift & (DIGITS - 1); }
};

// A thread's keys of one tile. Each warp has a stretch of it, and its lanes take turns.
struct Share {
    Key keys[ROUNDS];
    // How many keys of the same digit come earlier in the warp's stretch.
    u32 ranks[ROUNDS];
    u64 row_start;
    u32 start, length;

    static __device__ u32 slot(int round) {
        return (threadIdx.x / WARP * ROUNDS + round) * WARP + threadIdx.x % WARP;
    }

    // Leaves each warp's count of each digit in `counts`.
    __device__ Share(const Pass& args, u64 item, u32 (&counts)[WARPS][DIGITS]) {
        row_start = item / args.tiles() * args.n, start = item % args.tiles() * TILE;
        length = min((u32)args.n - start, TILE);
        const Key flip = args.descending ? ~(Key)0 : 0;
#pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
            const u64 at = row_start + start + slot(round);
            keys[round] = slot(round) >= length ? 0 : args.values ? key_of(args.values[at]) ^ flip : args.keys[at];
        }
        __syncthreads();
        for (int warp = 0; warp < WARPS; warp++) counts[warp][threadIdx.x] = 0;
        __syncthreads();
#pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
            const bool exists = slot(round) < length;
            const u32 digit = args.digit(keys[round]), lane = threadIdx.x % WARP;
            u32 peers = __ballot_sync(ALL_LANES, exists);
#pragma unroll
            for (u32 bit = 1; bit < DIGITS; bit *= 2) {
                const u32 votes = __ballot_sync(ALL_LANES, digit & bit);
                peers &= digit & bit ? votes : ~votes;
            }
            const u32 earlier = __popc(peers & ((1u << lane) - 1));
            u32 before = 0;
            if (exists && earlier == 0) {
                u32& count = counts[threadIdx.x / WARP][digit];
                before = count, count += __popc(peers);
            }
            ranks[round] = __shfl_sync(ALL_LANES, before, __ffs(peers) - 1) + earlier;
            __syncwarp();
        }
        __syncthreads();
    }
};

KERNEL count_digits(Pass args) {
    __shared__ u32 counts[WARPS][DIGITS];
    for (u64 item = blockIdx.x; item < args.rows * args.tiles(); item += gridDim.x) {
        const Share share(args, item, counts);
        u32 count = 0;
        for (int warp = 0; warp < WARPS; warp++) count += counts[warp][threadIdx.x];
        args.counts[item * DIGITS + threadIdx.x] = count;
    }
}

// The sum of what the block's earlier threads hold.
__device__ inline u64 sum_before(u64 own) {
    __shared__ u64 totals[WARPS];
    u64 sum = own;
    for (int distance = 1; distance < WARP; distance *= 2) {
        const u64 earlier = __shfl_up_sync(ALL_LANES, sum, distance);
        if (threadIdx.x % WARP >= distance) sum += earlier;
    }
    if (threadIdx.x % WARP == WARP - 1) totals[threadIdx.x / WARP] = sum;
    __syncthreads();
    for (int warp = 0; warp < threadIdx.x / WARP; warp++) sum += totals[warp];
    return sum - own;
}

// Sorts each tile by digit in shared memory, so that the keys of one digit leave it together.
KERNEL move_digits(Pass args) {
    __shared__ u32 counts[WARPS][DIGITS], shifts[DIGITS], indices[TILE];
    __shared__ Key keys[TILE];
    for (u64 item = blockIdx.x; item < args.rows * args.tiles(); item += gridDim.x) {
        const Share share(args, item, counts);

        // Each thread finds where one digit's keys begin, in the tile and in the row.
        const u64 last_item = item - item % args.tiles() + args.tiles() - 1;
        u32 in_tile = 0;
        for (int warp = 0; warp < WARPS; warp++) in_tile += counts[warp][threadIdx.x];
        const u64 in_row = args.counts[last_item * DIGITS + threadIdx.x];
        const u64 lower = sum_before(in_row << 32 | in_tile);
        u32 next = lower;
        shifts[threadIdx.x] = (lower >> 32) + args.counts[item * DIGITS + threadIdx.x] - in_tile - next;
        for (int warp = 0; warp < WARPS; warp++) {
            const u32 count = counts[warp][threadIdx.x];
            counts[warp][threadIdx.x] = next, next += count;
        }
        __syncthreads();

#pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
            if (Share::slot(round) >= share.length) continue;
            const u32 position = share.start + Share::slot(round);
            const u32 slot = counts[threadIdx.x / WARP][args.digit(share.keys[round])] + share.ranks[round];
            keys[slot] = share.keys[round];
            indices[slot] = args.values ? position : args.indices[share.row_start + position];
        }
        __syncthreads();
        for (u32 slot = threadIdx.x; slot < share.length; slot += THREADS) {
            const Key key = keys[slot];
            const u32 place = shifts[args.digit(key)] + slot;
            if (args.next_keys) {
                args.next_keys[share.row_start + place] = key;
                args.next_indices[share.row_start + place] = indices[slot];
            } else if (place < args.k) {
                args.out[item / args.tiles() * args.k + place] = indices[slot];
            }
        }
    }
}

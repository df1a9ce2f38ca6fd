#define SEGMENT 1024

struct Compact {
    const Element* mask;
    u64 n;
    const u64* ends; // For each segment, how many flags are true up to its end.
    u64* out;

    __device__ u64 segments() const { return (n + SEGMENT - 1) / SEGMENT; }

    // This lane's flags in a segment: bit `step` is the flag at `step * WARP + lane`.
    __device__ u32 lane_flags(u64 segment) const {
        const u64 first = segment * SEGMENT + threadIdx.x % WARP;
        const u32 steps = first < n ? min((n - first + WARP - 1) / WARP, (u64)SEGMENT / WARP) : 0;
        u32 flags = 0;
#pragma unroll 8
        for (u32 step = 0; step < steps; step++) flags |= (u32)(mask[first + step * WARP] != 0) << step;
        return flags;
    }
};

KERNEL count_flags(Compact args) {
    for (u64 segment = first_item<WARP>(); segment < args.segments(); segment += item_stride<WARP>()) {
        u32 count = team_sum<WARP>(__popc(args.lane_flags(segment)));
        if (threadIdx.x % WARP == 0) args.out[segment] = count;
    }
}

KERNEL write_indices(Compact args) {
    const u32 lane = threadIdx.x % WARP, lower_lanes = (1u << lane) - 1;
    for (u64 segment = first_item<WARP>(); segment < args.segments(); segment += item_stride<WARP>()) {
        u64 next = segment > 0 ? args.ends[segment - 1] : 0;
        const u64 end = args.ends[segment];
        if (next == end) continue;
        const u32 flags = args.lane_flags(segment);
        for (u32 step = 0; step < SEGMENT / WARP && next < end; step++) {
            const bool set = flags >> step & 1;
            const u32 votes = __ballot_sync(ALL_LANES, set);
            if (set) args.out[next + __popc(votes & lower_lanes)] = segment * SEGMENT + step * WARP + lane;
            next += __popc(votes);
        }
    }
}

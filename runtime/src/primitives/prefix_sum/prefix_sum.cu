// Integers are summed unsigned, where wrapping is defined.
template <typename T> struct SumOf { typedef T Type; };
template <> struct SumOf<unsigned char> { typedef u32 Type; };
template <> struct SumOf<int> { typedef u32 Type; };
template <> struct SumOf<long long> { typedef u64 Type; };
typedef SumOf<Element>::Type Sum;

struct Scan {
    const Element* values;  // [outer, n, inner]
    Element* out;           // Like `values` for a scan, like `carries` for totals.
    const Element* carries; // [outer, segments, inner]: the running sums of the totals.
    u64 outer, n, inner, length, reverse;

    __device__ u64 segments() const { return (n + length - 1) / length; }
    __device__ u64 items() const { return outer * segments() * inner; }
};

// Up to `length` steps along the axis in one column, in the direction of the scan.
struct Segment {
    u64 number, start, stride;
    u32 steps;

    __device__ Segment(const Scan& args, u64 item) {
        u64 line = item / args.inner, column = item % args.inner, slab = line / args.segments();
        number = line % args.segments();
        u64 first = number * args.length;
        steps = min(args.length, args.n - first);
        start = (slab * args.n + (args.reverse ? args.n - 1 - first : first)) * args.inner + column;
        stride = args.reverse ? 0 - args.inner : args.inner;
    }

    __device__ u64 at(u32 step) const { return start + step * stride; }
};

template <int LANES> __device__ void total(const Scan& args) {
    const u32 lane = threadIdx.x % LANES;
    for (u64 item = first_item<LANES>(); item < args.items(); item += item_stride<LANES>()) {
        const Segment segment(args, item);
        Sum sum = 0;
        for (u32 step = lane; step < segment.steps; step += LANES) sum += args.values[segment.at(step)];
        sum = team_sum<LANES>(sum);
        if (lane == 0) args.out[item] = sum;
    }
}

template <int LANES> __device__ void scan(const Scan& args) {
    // Loads are issued in batches, ahead of the stores, so that their latencies overlap.
    const int BATCH = 4;
    const u32 lane = threadIdx.x % LANES;
    for (u64 item = first_item<LANES>(); item < args.items(); item += item_stride<LANES>()) {
        const Segment segment(args, item);
        const Sum carry = segment.number > 0 ? args.carries[item - args.inner] : 0;
        Sum before = 0;
        for (u32 first = 0; first < segment.steps; first += BATCH * LANES) {
            Sum loaded[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                u32 step = first + i * LANES + lane;
                loaded[i] = step < segment.steps ? args.values[segment.at(step)] : 0;
            }
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                if (first + i * LANES >= segment.steps) break;
                Sum sum = loaded[i];
                for (int distance = 1; distance < LANES; distance *= 2) {
                    Sum earlier = __shfl_up_sync(ALL_LANES, sum, distance);
                    if (lane >= distance) sum += earlier;
                }
                sum += before;
                u32 step = first + i * LANES + lane;
                if (step < segment.steps) args.out[segment.at(step)] = carry + sum;
                before = LANES > 1 ? __shfl_sync(ALL_LANES, sum, LANES - 1) : sum;
            }
        }
    }
}

KERNEL total_by_thread(Scan args) { total<1>(args); }
KERNEL total_by_warp(Scan args) { total<WARP>(args); }
KERNEL scan_by_thread(Scan args) { scan<1>(args); }
KERNEL scan_by_warp(Scan args) { scan<WARP>(args); }

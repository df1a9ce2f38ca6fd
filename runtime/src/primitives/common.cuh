typedef unsigned int u32;
typedef unsigned long long u64;

#define KERNEL extern "C" __global__ __launch_bounds__(THREADS) void
#define WARP 32
#define ALL_LANES 0xffffffffu

// Work is dealt out to teams of LANES neighbouring threads, each of which strides over the items.
template <int LANES> __device__ u64 first_item() {
    return (u64)blockIdx.x * (THREADS / LANES) + threadIdx.x / LANES;
}

template <int LANES> __device__ u64 item_stride() { return (u64)gridDim.x * (THREADS / LANES); }

// The sum over a team, in every lane.
template <int LANES, typename T> __device__ T team_sum(T value) {
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

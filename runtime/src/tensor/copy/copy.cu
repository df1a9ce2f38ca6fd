// The layout copy. The line above this text defines WORD, a type of the element's size.

#define MAX_RANK 8
#define TILE 32
#define TILE_ROWS 8

struct Axis {
    long long size, to, from;
};

// Axes are innermost first, and strides are in elements.
struct Copy {
    // As in `op::Launch` of the generated kernels' prelude.
    const volatile unsigned long long* record;
    unsigned long long number;
    WORD* to;
    const WORD* from;
    long long count;
    long long rank;
    Axis axes[MAX_RANK];

    __device__ __forceinline__ bool is_cancelled() const { return number != 0 && *record < number; }
};

// Adds the offsets of `position` among the axes from FIRST on. Unrolled, the axes stay in the
// constant bank, and the outermost needs no division.
template <int FIRST, typename Index>
__device__ __forceinline__ void locate(const Copy& copy, Index position, long long& to, long long& from) {
#pragma unroll
    for (int k = FIRST; k < MAX_RANK; k++) {
        if (k < copy.rank) {
            Index outer = k + 1 < copy.rank ? position / (Index)copy.axes[k].size : 0;
            long long index = position - outer * (Index)copy.axes[k].size;
            to += index * copy.axes[k].to;
            from += index * copy.axes[k].from;
            position = outer;
        }
    }
}

// `count` is the number of elements.
extern "C" __global__ void copy_strided(const Copy copy) {
    if (copy.is_cancelled()) return;
    long long step = (long long)gridDim.x * blockDim.x;
    for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < copy.count; i += step) {
        long long to = 0, from = 0;
        if (copy.count <= 0xffffffffLL) {
            locate<0>(copy, (unsigned)i, to, from);
        } else {
            locate<0>(copy, (unsigned long long)i, to, from);
        }
        copy.to[to] = copy.from[from];
    }
}

// Writes are dense along axis 0 and reads along axis 1. `count` is the number of tiles.
extern "C" __global__ void copy_transposed(const Copy copy) {
    // The spare column spreads a column of the tile over all banks.
    __shared__ WORD tile[TILE][TILE + 1];
    if (copy.is_cancelled()) return;
    const Axis columns = copy.axes[0], rows = copy.axes[1];
    long long across = (columns.size + TILE - 1) / TILE, down = (rows.size + TILE - 1) / TILE;
    for (long long i = blockIdx.x; i < copy.count; i += gridDim.x) {
        long long column = i % across * TILE, row = i / across % down * TILE;
        long long to = row * rows.to + column, from = column * columns.from + row;
        locate<2>(copy, (unsigned long long)(i / across / down), to, from);
        for (int k = threadIdx.y; k < TILE; k += TILE_ROWS) {
            if (column + k < columns.size && row + threadIdx.x < rows.size) {
                tile[k][threadIdx.x] = copy.from[from + k * columns.from + threadIdx.x];
            }
        }
        __syncthreads();
        for (int k = threadIdx.y; k < TILE; k += TILE_ROWS) {
            if (row + k < rows.size && column + threadIdx.x < columns.size) {
                copy.to[to + k * rows.to + threadIdx.x] = tile[threadIdx.x][k];
            }
        }
        __syncthreads();
    }
}

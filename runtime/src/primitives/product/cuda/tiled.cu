// A block for each tile of the result, and for each part of a split sum.

// Neighbouring blocks take a band of this many rows of tiles, and so find each other's factors in
// the cache.
constexpr u32 BAND = 8;

struct Tile {
  u32 part, batch, top, left;

  OP_INLINE Tile(const Product& args) {
    const u32 down = (u32(args.rows.count) + TILE - 1) / TILE;
    const u32 across = (u32(args.columns.count) + TILE - 1) / TILE;
    const u32 tile = blockIdx.x % (down * across), matrix = blockIdx.x / (down * across);
    const u32 band = tile / (BAND * across) * BAND, within = tile - band * across;
    const u32 height = min(BAND, down - band);
    part = matrix / u32(args.batch.count), batch = matrix % u32(args.batch.count);
    top = (band + within % height) * TILE, left = within / height * TILE;
  }
};

struct Stage {
  Panel<A_ALONG_K> a;
  Panel<B_ALONG_K> b;
};

// The host reckons the same size.
struct Shared {
  Map<A_ALONG_K> a;
  Map<B_ALONG_K> b;
  union {
    Stage stages[3];
    Patch patches[THREADS / 32];
  };

  OP_INLINE void map_tile(const Product& args, const Tile& tile) {
    const Spots batch = args.at(args.batch, tile.batch);
    const u32 across = threadIdx.x % TILE;
    if (threadIdx.x < TILE) {
      const Spots row = args.at(args.rows, tile.top + across);
      const Spot spot = {batch.a_address + row.a_address, batch.a_windows + row.a_windows};
      a.set_across(args.a, across, spot, tile.top + across < args.rows.count);
    } else {
      const Spots column = args.at(args.columns, tile.left + across);
      const Spot spot = {batch.b_address + column.b_address, batch.b_windows + column.b_windows};
      b.set_across(args.b, across, spot, tile.left + across < args.columns.count);
    }
  }

  // The warps take turns at this.
  OP_INLINE void map_step(const Product& args, u32 step, u32 first_term) {
    if (threadIdx.x / 32 != step % (THREADS / 32) || lane() >= DEPTH) return;
    const u32 term = first_term + step * DEPTH + lane();
    const Spots spots = args.at(args.depth, term);
    const bool exists = term < u32(args.depth.count);
    a.set_along(args.a, step, lane(), {spots.a_address, spots.a_windows}, exists);
    b.set_along(args.b, step, lane(), {spots.b_address, spots.b_windows}, exists);
  }
};

// Stores those sums of a patch that belong to the result. Its first is at `top` and `left`.
template <int COUNT>
OP_INLINE void drain(const Product& args, Patch& patch, i64 matrix, u32 top, u32 left) {
  constexpr int LANES = WARP_COLUMNS / COUNT;
  const u32 column = lane() % LANES * COUNT;
  const int height = min(int(args.rows.count) - int(top), 32);
  const i64 column_offset = matrix + args.at(args.columns, left + column).out;
  const i64 own_row_offset = args.at(args.rows, top + lane()).out;
#pragma unroll 1
  for (int first = 0; first < height; first += 32 / LANES) {
    const int row = first + lane() / LANES;
    const i64 offset = column_offset + __shfl_sync(~0u, own_row_offset, row);
    if (row < height && left + column < args.columns.count) {
      op::Pack<Total, COUNT> sums;
      sums.load(patch.at(row, column));
      args.put(offset, sums);
    }
  }
}

// The registers are shared out so that 16 warps fit a multiprocessor, or 8 of f64 or before sm_80.
extern "C" __global__ __launch_bounds__(THREADS, (sizeof(Stored) < 8 && ASYNCHRONOUS ? 512 : 256) / THREADS)
void multiply_tiles(const Product args) {
  extern __shared__ uint4 memory[];
  Shared& shared = *(Shared*)memory;
  const Tile tile(args);
  const u32 warp = threadIdx.x / 32, top = warp % 2 * WARP_ROWS, left = warp / 2 * WARP_COLUMNS;
  const bool has_sums = tile.top + top < args.rows.count && tile.left + left < args.columns.count;
  const u32 first_term = tile.part * u32(args.part_terms);
  const int steps = (min(u32(args.part_terms), u32(args.depth.count) - first_term) + DEPTH - 1) / DEPTH;
  const int lead = int(args.stages) - 1;
  shared.map_tile(args, tile);
  shared.map_step(args, 0, first_term);

  // Each turn starts to refill the stage that the last one multiplied, `lead` steps ahead.
  op::Either<TENSOR_CORES, TensorCores<Stored>, PlainCores> cores;
  for (int turn = 0, stage = 0; turn < steps + lead; ++turn) {
    if (lead == 1) await_copies<0>();
    else await_copies<1>();
    __syncthreads();
    if (turn < steps) {
      shared.stages[stage].a.fill(args.a, shared.a, turn);
      shared.stages[stage].b.fill(args.b, shared.b, turn);
      shared.map_step(args, turn + 1, first_term);
    }
    end_step_of_copies();
    stage = stage == lead ? 0 : stage + 1;
    if (turn >= lead && has_sums) cores.add(shared.stages[stage].a, top, shared.stages[stage].b, left);
  }
  __syncthreads();
  if (!has_sums) return;

  const u64 part_size = args.batch.count * args.rows.count * args.columns.count;
  const i64 matrix = tile.part * part_size + args.at(args.batch, tile.batch).out;
  Patch& patch = shared.patches[warp];
#pragma unroll
  for (int number = 0; number < WARP_ROWS / 32; ++number) {
    cores.leave(patch, number);
    __syncwarp();
    const u32 first_row = tile.top + top + 32 * number;
    if (args.out_is_packed) drain<Patch::PACK>(args, patch, matrix, first_row, tile.left + left);
    else drain<1>(args, patch, matrix, first_row, tile.left + left);
    __syncwarp();
  }
}

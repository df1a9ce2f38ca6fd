//! The device that is simulated: compute capability 9.0, with less memory.

pub(crate) const COMPUTE_CAPABILITY: (i32, i32) = (9, 0);
pub(crate) const WARP_SIZE: usize = 32;
pub(crate) const MAX_BLOCK_THREADS: u64 = 1024;
pub(crate) const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub(crate) const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
/// What a block may have without `cuFuncSetAttribute`, and the most that it may declare statically.
pub(crate) const DEFAULT_SHARED_BYTES: usize = 48 << 10;
pub(crate) const MAX_SHARED_BYTES: usize = 227 << 10;
pub(crate) const MAX_LOCAL_BYTES: usize = 512 << 10;
pub(crate) const MAX_CONST_BYTES: usize = 64 << 10;
pub(crate) const MAX_PARAM_BYTES: usize = 32764;
pub(crate) const MEMORY_BYTES: u64 = 8 << 30;
/// Few, so that tests of a modest size already send grid-stride loops round more than once.
pub(crate) const MULTIPROCESSORS: i32 = 8;
pub(crate) const MULTIPROCESSOR_THREADS: i32 = 2048;
pub(crate) const MULTIPROCESSOR_BLOCKS: i32 = 32;
pub(crate) const MULTIPROCESSOR_SHARED_BYTES: usize = 228 << 10;

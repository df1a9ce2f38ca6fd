//! The device that is simulated: one of a few generations, with less memory.

use std::sync::LazyLock;

use crate::error::{Result, Status};

const MODEL_VARIABLE: &str = "OPSMITH_SIM_ARCH";

/// What differs between generations.
#[derive(Clone, Copy)]
pub(crate) struct Model {
    /// The compute capability as one number: 90 for 9.0.
    pub capability: i32,
    pub block_shared_bytes: usize,
    pub multiprocessor_shared_bytes: usize,
    pub multiprocessor_threads: i32,
    pub multiprocessor_blocks: i32,
}

/// The capability, the KiB of shared memory for a block and for a multiprocessor, and the threads and blocks of that.
const MODELS: [(i32, usize, usize, i32, i32); 5] = [
    (75, 64, 64, 1024, 16),
    (80, 163, 164, 2048, 32),
    (86, 99, 100, 1536, 16),
    (89, 99, 100, 1536, 24),
    (90, 227, 228, 2048, 32),
];

/// The process's model, which is the newest unless the environment names another.
pub(crate) fn model() -> Result<Model> {
    static NAME: LazyLock<String> = LazyLock::new(|| {
        std::env::var_os(MODEL_VARIABLE)
            .map_or("sm_90".into(), |name| name.to_string_lossy().into())
    });
    static CHOSEN: LazyLock<Option<usize>> =
        LazyLock::new(|| MODELS.iter().position(|model| *NAME == format!("sm_{}", model.0)));
    let Some((capability, block, multiprocessor, threads, blocks)) = CHOSEN.map(|at| MODELS[at])
    else {
        let known = MODELS.map(|model| format!("sm_{}", model.0)).join(", ");
        return Err(Status::InvalidValue
            .because(format!("{MODEL_VARIABLE} is {:?}, not one of {known}", *NAME)));
    };
    Ok(Model {
        capability,
        block_shared_bytes: block << 10,
        multiprocessor_shared_bytes: multiprocessor << 10,
        multiprocessor_threads: threads,
        multiprocessor_blocks: blocks,
    })
}

pub(crate) const WARP_SIZE: usize = 32;
pub(crate) const MAX_BLOCK_THREADS: u64 = 1024;
pub(crate) const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub(crate) const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
/// What a block may have without `cuFuncSetAttribute`, and the most that it may declare statically.
pub(crate) const DEFAULT_SHARED_BYTES: usize = 48 << 10;
pub(crate) const MAX_LOCAL_BYTES: usize = 512 << 10;
pub(crate) const MAX_CONST_BYTES: usize = 64 << 10;
pub(crate) const MAX_PARAM_BYTES: usize = 32764;
pub(crate) const MEMORY_BYTES: u64 = 8 << 30;
/// Few, so that tests of a modest size already send grid-stride loops round more than once.
pub(crate) const MULTIPROCESSORS: i32 = 8;

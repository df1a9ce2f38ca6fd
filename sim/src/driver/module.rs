//! Modules, their functions, and launching them.

use std::sync::Arc;

use super::handles::Handles;
use super::{context, null_pointer, stream};
use crate::error::{Result, Status};
use crate::exec::{self, Shape, volume};
use crate::limits::*;
use crate::lower::{self, Module};
use crate::memory::Bytes;
use crate::program::{Kernel, packed_size};

// `CUfunction_attribute`
const MAX_THREADS_PER_BLOCK: u32 = 0;
const SHARED_SIZE_BYTES: u32 = 1;
const LOCAL_SIZE_BYTES: u32 = 3;
const BINARY_VERSION: u32 = 6;
const MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;
const PREFERRED_SHARED_MEMORY_CARVEOUT: u32 = 9;

/// How a cubin and a fatbin begin.
const BINARY_MAGICS: [&[u8]; 2] = [b"\x7fELF", b"\x50\xed\x55\xba"];

#[derive(Clone)]
struct Function {
    kernel: Arc<Kernel>,
    max_dynamic_shared: usize,
}

/// Each module with the handles of its kernels, in order.
static MODULES: Handles<(Module, Vec<usize>)> = Handles::new("module");
static FUNCTIONS: Handles<Function> = Handles::new("function");

pub(super) fn load(image: &[u8]) -> Result<usize> {
    context::require()?;
    if BINARY_MAGICS.iter().any(|magic| image.starts_with(magic)) {
        return Err(Status::NoBinaryForGpu.because("the simulator runs PTX, not compiled GPU code"));
    }
    let module = lower::load(&String::from_utf8_lossy(image))?;
    let register = |kernel: &Arc<Kernel>| {
        let max_dynamic_shared = DEFAULT_SHARED_BYTES - packed_size(&kernel.shared);
        FUNCTIONS.insert(Function { kernel: kernel.clone(), max_dynamic_shared })
    };
    let functions = module.kernels.iter().map(register).collect();
    Ok(MODULES.insert((module, functions)))
}

pub(super) fn unload(module: usize) -> Result<()> {
    context::require()?;
    MODULES
        .remove(module)?
        .1
        .into_iter()
        .try_for_each(|function| FUNCTIONS.remove(function).map(drop))
}

pub(super) fn function(module: usize, name: &[u8]) -> Result<usize> {
    context::require()?;
    let name = String::from_utf8_lossy(name);
    let found = MODULES.with(module, |(module, functions)| {
        module.kernels.iter().position(|kernel| kernel.name == name).map(|index| functions[index])
    })?;
    found.ok_or_else(|| Status::NotFound.because(format!("the module has no kernel `{name}`")))
}

/// The address and size of a variable.
pub(super) fn variable(module: usize, name: &[u8]) -> Result<(u64, usize)> {
    context::require()?;
    let name = String::from_utf8_lossy(name);
    let found = MODULES
        .with(module, |(module, _)| module.variables.get(&*name).map(|it| (it.address, it.size)))?;
    found.ok_or_else(|| Status::NotFound.because(format!("the module has no variable `{name}`")))
}

fn lookup(function: usize) -> Result<Function> {
    context::require()?;
    FUNCTIONS.with(function, |function| function.clone())
}

pub(super) fn attribute(function: usize, attribute: u32) -> Result<i32> {
    let Function { kernel, max_dynamic_shared } = lookup(function)?;
    Ok(match attribute {
        MAX_THREADS_PER_BLOCK => kernel.max_threads as i32,
        SHARED_SIZE_BYTES => packed_size(&kernel.shared) as i32,
        LOCAL_SIZE_BYTES => {
            kernel.locals.iter().filter(|slot| !slot.is_argument).map(|slot| slot.size as i32).sum()
        }
        BINARY_VERSION => model()?.capability,
        MAX_DYNAMIC_SHARED_SIZE_BYTES => max_dynamic_shared as i32,
        _ => {
            return Err(Status::NotSupported
                .because(format!("the simulator does not know function attribute {attribute}")));
        }
    })
}

pub(super) fn set_attribute(function: usize, attribute: u32, value: i32) -> Result<()> {
    let room = (model()?.block_shared_bytes - packed_size(&lookup(function)?.kernel.shared)) as i32;
    match attribute {
        MAX_DYNAMIC_SHARED_SIZE_BYTES if (0..=room).contains(&value) => {
            FUNCTIONS.with(function, |function| function.max_dynamic_shared = value as usize)
        }
        PREFERRED_SHARED_MEMORY_CARVEOUT if (-1..=100).contains(&value) => Ok(()),
        _ => Err(Status::InvalidValue
            .because(format!("function attribute {attribute} cannot be set to {value}"))),
    }
}

/// Blocks on a multiprocessor, by threads and shared memory alone: registers are not allocated here.
pub(super) fn occupancy(function: usize, threads: i32, dynamic_shared: usize) -> Result<i32> {
    let (kernel, model) = (lookup(function)?.kernel, model()?);
    if threads <= 0 {
        return Err(Status::InvalidValue.because("a block needs at least one thread"));
    }
    let shared = packed_size(&kernel.shared).saturating_add(dynamic_shared).max(1);
    let by_threads =
        model.multiprocessor_threads as usize / (threads as usize).next_multiple_of(WARP_SIZE);
    let blocks = (by_threads.min(model.multiprocessor_shared_bytes / shared) as i32)
        .min(model.multiprocessor_blocks);
    Ok(if threads as u64 > kernel.max_threads { 0 } else { blocks })
}

/// `params` must be null or hold a pointer for each of the kernel's parameters, to a value of its size.
pub(super) unsafe fn launch(
    function: usize,
    shape: Shape,
    on: usize,
    params: *const *const u8,
    extra: usize,
) -> Result<()> {
    stream::check(on)?;
    let function = lookup(function)?;
    let kernel = &function.kernel;
    check_shape(&function, shape).map_err(|text| {
        Status::InvalidValue.because(format!("kernel `{}`: {text}", kernel.name))
    })?;
    if extra != 0 {
        return Err(Status::NotSupported
            .because("the simulator takes arguments in `kernelParams`, not in `extra`"));
    }
    let mut packed = Bytes::zeros(packed_size(&kernel.params))?;
    for (index, slot) in kernel.params.iter().enumerate() {
        // SAFETY: the caller's promise; the slot lies within `packed`.
        unsafe {
            if params.is_null() || params.add(index).read().is_null() {
                return Err(null_pointer());
            }
            params
                .add(index)
                .read()
                .copy_to_nonoverlapping(packed.data[slot.offset..].as_mut_ptr(), slot.size);
        }
    }
    exec::launch(kernel, shape, packed)
}

fn check_shape(
    function: &Function,
    Shape { grid, block, dynamic_shared }: Shape,
) -> std::result::Result<(), String> {
    let Function { kernel, max_dynamic_shared } = function;
    for (what, extent, limits) in [("grid", grid, MAX_GRID), ("block", block, MAX_BLOCK)] {
        if extent.iter().zip(limits).any(|(size, limit)| !(1..=limit).contains(size)) {
            return Err(format!("the {what} {extent:?} is not between [1, 1, 1] and {limits:?}"));
        }
    }
    if volume(block) > kernel.max_threads {
        return Err(format!("the block {block:?} has more than {} threads", kernel.max_threads));
    }
    if let Some(required) = kernel.required_block.filter(|required| *required != block) {
        return Err(format!("the block is {block:?}, but the kernel requires {required:?}"));
    }
    if dynamic_shared > *max_dynamic_shared {
        return Err(format!(
            "{dynamic_shared} bytes of dynamic shared memory are more than its limit of {max_dynamic_shared}, \
             which cuFuncSetAttribute sets"
        ));
    }
    Ok(())
}

//! A warm call takes all its memory from the pool.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use opsmith::{Device, Result, Tensor, s};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the system allocator's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn warm_calls_views_and_assignments_never_reach_the_system_allocator() -> Result<()> {
    let cpu = Device::cpu();
    let (x, row) = (Tensor::<f64, _>::ones([4, 6], &cpu)?, Tensor::ones([1, 4], &cpu)?);
    for x in [x.clone(), x.tracked()] {
        let work = || {
            let mut y = ((x.transpose(0, 1)? * &row)? + 1.0)?;
            y.assign(s![1..2], &row)?;
            y.sum(0)?.sum_all()
        };
        work()?;
        let before = ALLOCATIONS.get();
        work()?;
        assert_eq!(ALLOCATIONS.get(), before, "tracked: {}", x.is_tracked());
    }
    Ok(())
}

#[test]
fn a_warm_backward_never_reaches_the_system_allocator() -> Result<()> {
    let cpu = Device::cpu();
    let x = Tensor::<f64, _>::ones([4, 6], &cpu)?.tracked();
    let row = Tensor::ones([1, 6], &cpu)?.tracked();
    let work = || (((&x * &row)? + &x)?.slice(s![1..3])?.sum_all()?.backward()?).of(&row);
    work()?;
    let before = ALLOCATIONS.get();
    let gradient = work()?;
    assert_eq!(ALLOCATIONS.get(), before);
    assert_eq!(gradient.to_vec()?, [2.0; 6]);
    Ok(())
}

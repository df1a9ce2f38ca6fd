//! What the pool holds over a long run, and when memory runs out.

use opsmith::{Device, Error, Result, Tensor, memory, op};

use crate::alone;

#[op]
fn outer(a: Tensor<f32, N>, b: Tensor<f32, M>) -> Tensor<f32, N, M> {
    tensor(|n: N, m: M| a[n] * b[m])
}

/// Its result is small, but each row needs `size` floats of scratch.
#[op]
fn spread(x: Tensor<f32, N>, size: usize) -> Tensor<f32, N> {
    dim!(K = size);
    tensor(|n: N| {
        let terms = tensor(|k: K| (x[n] * k as f32).exp());
        let total = sum(|k: K| terms[k]);
        sum(|k: K| (terms[k] - total).abs())
    })
}

#[test]
fn a_million_calls_keep_memory_flat() -> Result<()> {
    let _turn = alone();
    let x = Tensor::full(2.0_f32, [3], &Device::cpu())?.tracked();
    // Each step is two calls forward, and their two backward.
    let steps = |count: usize| {
        memory::reset_peak();
        for _ in 0..count {
            (&x * &x)?.sum_all()?.backward()?;
        }
        Ok::<_, Error>(memory::usage())
    };
    let warm = steps(10)?;
    assert_eq!(steps(250_000)?, warm);
    Ok(())
}

#[test]
fn a_tape_of_a_million_ops_runs_and_drops_on_a_small_stack() {
    let _turn = alone();
    let held = memory::usage().in_use;
    let chain = || {
        let x = Tensor::full(1.0_f32, [1], &Device::cpu())?.tracked();
        let extend = |links| (0..links).try_fold(x.clone(), |link, _| &link + 1.0);
        // This one is dropped with all that it saved.
        assert_eq!(extend(100_000)?.to_scalar()?, 100_001.0);
        extend(1_000_000)?.backward()?.of(&x)?.to_scalar()
    };
    let thread = std::thread::Builder::new().stack_size(256 << 10).spawn(chain).unwrap();
    assert_eq!(thread.join().unwrap().unwrap(), 1.0);
    assert_eq!(memory::usage().in_use, held);
    Device::cpu().empty_cache().unwrap();
}

#[test]
fn the_pool_keeps_to_its_limit_and_can_be_emptied() -> Result<()> {
    let _turn = alone();
    let cpu = Device::cpu();
    let free_megabytes = |count: usize| {
        let blocks = (0..count).map(|_| Tensor::<u8, _>::zeros([1 << 20], &cpu));
        blocks.collect::<Result<Vec<_>>>().map(drop)
    };
    cpu.empty_cache()?;
    memory::set_cache_limit(4 << 20);
    free_megabytes(10)?;
    assert_eq!(memory::usage().cached, 4 << 20);
    memory::set_cache_limit(1 << 30);
    free_megabytes(10)?;
    assert_eq!(memory::usage().cached, 10 << 20);
    cpu.empty_cache()?;
    assert_eq!(memory::usage().cached, 0);
    Ok(())
}

#[test]
fn a_failed_allocation_names_the_op_leaks_nothing_and_the_next_call_works() -> Result<()> {
    let _turn = alone();
    let cpu = Device::cpu();
    let (long, short) = (Tensor::ones([1 << 22], &cpu)?.tracked(), Tensor::zeros([2], &cpu)?);
    let vast = short.narrow(0, 0, 1)?.broadcast_to([1 << 50])?;
    let held = memory::usage().in_use;
    // The output, the dense copy of an input, and a kernel's scratch.
    for (op, refused) in [
        ("outer", outer(&long, &long).err()),
        ("spread", spread(&vast, 1).err()),
        ("spread", spread(&short, 1 << 50).err()),
        ("spread", spread(&short, 1 << 62).err()),
    ] {
        let error = refused.expect("the call was not refused");
        assert!(matches!(error, Error::OutOfMemory(_)), "{error}");
        assert!(error.to_string().starts_with(&format!("{op}: out of memory")), "{error}");
    }
    assert_eq!(memory::usage().in_use, held);
    assert_eq!(spread(&short, 3)?.to_vec()?, [6.0; 2]);
    Ok(())
}

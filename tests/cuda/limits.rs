//! The edges of the device: memory that runs out, very many rows, very large offsets, older chips.

use std::process::Command;

use opsmith::{Error, Gradients, Rank1, Rank2, Result, Tensor, bf16, s};

use crate::compare::{agrees, sim};
use crate::samples::*;

/// Makes each allocation of `work` fail in turn, until it has all that it needs.
#[track_caller]
fn survives_every_failed_allocation<T: PartialEq + std::fmt::Debug>(work: impl Fn() -> Result<T>) {
    let expected = work().unwrap();
    for allowed in 0.. {
        opsmith_sim::set_allocation_limit(allowed);
        let outcome = work();
        opsmith_sim::set_allocation_limit(u64::MAX);
        match outcome {
            Ok(value) => return assert!(allowed > 2 && value == expected, "{allowed}: {value:?}"),
            Err(error) => assert!(matches!(error, Error::OutOfMemory(_)), "{allowed}: {error}"),
        }
        assert_eq!(work().unwrap(), expected, "after allocation {allowed} failed");
    }
}

#[test]
fn any_allocation_may_fail_and_the_next_call_works() {
    let device = sim().deterministic();
    let random = |shape: [usize; 2]| Tensor::<f32, _>::randn(shape, 1, &device).unwrap().tracked();
    let (x, weight) = (random([8, 20]), random([1, 20]).detach().flatten().unwrap().tracked());
    let index = Tensor::from_vec(vec![3_i64, 0, 3, 7], [4], &device).unwrap();
    let work = || {
        let rows = pick_rows(&layer_norm(&x, &weight, &weight, 1e-5)?, &index)?;
        let gradients: Gradients = rows.transpose(0, 1)?.sum_all()?.backward()?;
        let order = sorted_picks(&weight.detach(), &index)?;
        Ok((gradients.of(&x)?.to_vec()?, gradients.of(&weight)?.to_vec()?, order.to_vec()?))
    };
    survives_every_failed_allocation(work);
    survives_every_failed_allocation(|| opsmith::defer_checks(work));
}

#[test]
fn an_update_that_gets_no_memory_leaves_the_tensor_as_it_was() {
    let by = Tensor::<f32, _>::ones([3, 4], &sim()).unwrap();
    let mut x = by.clone();
    opsmith_sim::set_allocation_limit(0);
    assert!(matches!(step(&mut x, &by, 9.0), Err(Error::OutOfMemory(_))));
    opsmith_sim::set_allocation_limit(u64::MAX);
    assert_eq!(x.to_vec().unwrap(), [1.0; 12]);
    step(&mut x, &by, 9.0).unwrap();
    assert_eq!(x.to_vec().unwrap(), [-3.0; 12]);
}

#[test]
fn a_result_larger_than_the_device_is_an_error_with_its_size() {
    let column = Tensor::<f32, _>::zeros([1 << 20, 1], &sim()).unwrap();
    let error = product(&column, &column.transpose(0, 1).unwrap()).unwrap_err();
    assert!(
        matches!(error, Error::OutOfMemory(_)) && error.to_string().contains("product"),
        "{error}"
    );
    let corner = column.narrow(0, 0, 2).unwrap();
    assert_eq!(product(&corner, &corner).unwrap().to_vec().unwrap(), [0.0; 2]);
}

#[test]
fn more_rows_than_a_grid_has_in_its_second_dimension() {
    const ROWS: usize = 65_543;
    agrees(ROWS, |run| {
        let x = run.input::<f32, _>([ROWS, 3]);
        let (weight, bias) = (run.input([3]), run.input([3]));
        let rows = pick_rows(&x, &run.indices([ROWS], ROWS))?;
        run.root(layer_norm(&rows, &weight, &bias, 0.5)?);
        run.output(greatest(&x.detach(), 1)?.1);
        run.output(x.detach().transpose(0, 1)?.contiguous()?);
        Ok(())
    });
}

/// The simulator pays only for the pages that a kernel touches.
#[test]
fn elements_past_2_to_the_32_are_written_and_read() -> Result<()> {
    const ROWS: usize = (1 << 26) + 5;
    let mut table: Tensor<u8, Rank2> = Tensor::zeros([ROWS, 64], &sim())?;
    let marked = [3, (1 << 24) + 3, (1 << 25) + 3, (1 << 26) + 3];
    for (mark, row) in (1..).zip(marked) {
        table.fill(s![row..row + 2, 1..3], mark)?;
    }
    let index: Tensor<i64, Rank1> = Tensor::from_vec(
        marked.iter().map(|&row| row as i64).chain([-1, -3]).collect(),
        [6],
        &sim(),
    )?;
    let rows = pick_rows(&table, &index)?.to_vec()?;
    for (row, mark) in rows.chunks(64).zip([1, 2, 3, 4, 4, 0]) {
        assert_eq!(row[..4], [0, mark, mark, 0]);
    }
    let outside = Tensor::from_vec(vec![ROWS as i64], [1], &sim())?;
    assert!(pick_rows(&table, &outside).unwrap_err().to_string().contains("67108869"));

    let column = table.slice(s![(ROWS - 4).., 1])?.contiguous()?;
    assert_eq!(column.to_vec()?, [0, 0, 4, 4]);
    Ok(())
}

/// Before sm_80 the prelude rounds to bf16 and finds extremes without the hardware's help.
#[test]
fn the_oldest_chips_give_the_same_results() {
    const MODEL: &str = "OPSMITH_SIM_ARCH";
    if std::env::var_os(MODEL).is_none() {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["the_oldest_chips", "casts_and_integers"]).env(MODEL, "sm_75");
        let output = child.output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        return assert!(output.status.success() && said.contains("2 passed"), "{said}");
    }
    agrees("softmax", |run| {
        let x = run.input::<bf16, _>([9, 1000]);
        run.root(softmax(&x, 1)?);
        let values = run.data([4, 300], |at| if at == 77 { f32::NAN } else { (at as f32).sin() });
        run.output(softmax(&values, 1)?);
        Ok(())
    });
}

//! Sizes past 32 bits, and past any number.

use opsmith::{Device, Error, Result, Tensor, op, s};

use crate::alone;

/// More than `2^31` positions in all.
const ROWS: usize = 70_001;
const COLUMNS: usize = 30_701;

#[op]
fn both(a: Tensor<bool, Broadcast<[G]>>, b: Tensor<bool, Broadcast<[G]>>) -> Tensor<bool, [G]> {
    tensor(|g: G| a[g] & b[g])
}

#[op]
fn coordinates(x: Tensor<bool, [G]>) -> Tensor<i64, K, { G::RANK }> {
    let kept: Tensor<i64, K> = filter(|g: G| x[g]);
    tensor(|k: K| kept[k].coords())
}

#[op]
fn counts(x: Tensor<bool, N, C>) -> Tensor<i64, N> {
    tensor(|n: N| count(|c: C| x[[n, c]]))
}

#[op]
fn pick(x: Tensor<bool, N>, index: Tensor<i64, M>) -> Tensor<bool, M> {
    tensor(|m: M| x[index[m]])
}

#[op]
fn tiled(x: Tensor<u8, N>, times: usize, copies: usize) -> Tensor<u8, C, L> {
    dim!(L = N * times);
    dim!(C = copies);
    tensor(|_: C, l: L| x[l % N])
}

#[test]
fn more_than_two_to_the_31_elements_give_the_right_answers() -> Result<()> {
    let _turn = alone();
    let cpu = Device::cpu();
    let ends = |size: usize| Tensor::from_fn([size], &cpu, |at| at == 0 || at == size - 1);
    let (rows, columns) = (ends(ROWS)?.unsqueeze(1)?, ends(COLUMNS)?.unsqueeze(0)?);
    let corners = match both(&rows, &columns) {
        // A machine with under 2 GiB to spare has given the other right answer.
        Err(Error::OutOfMemory(_)) => return Ok(()),
        made => made?,
    };
    let (bottom, right, last) = (ROWS as i64 - 1, COLUMNS as i64 - 1, corners.len() as i64 - 1);
    assert!(last > 1 << 31);

    assert_eq!(coordinates(&corners)?.to_vec()?, [0, 0, 0, right, bottom, 0, bottom, right]);
    let per_row = counts(&corners)?.to_vec()?;
    assert_eq!((per_row[0], per_row[ROWS - 1], per_row.iter().sum::<i64>()), (2, 2, 4));
    assert_eq!(corners.slice(s![-1, -2..])?.to_vec()?, [false, true]);

    let at = |index: &[i64]| pick(&corners.flatten()?, &Tensor::from_slice(index, [2], &cpu)?);
    assert_eq!(at(&[last - 1, last])?.to_vec()?, [false, true]);
    let message = at(&[0, last + 1]).unwrap_err().to_string();
    assert!(message.contains(&format!("index {} is outside", last + 1)), "{message}");
    drop(corners);
    cpu.empty_cache()
}

#[test]
fn a_size_that_overflows_is_refused_and_the_next_call_works() -> Result<()> {
    let _turn = alone();
    let cpu = Device::cpu();
    let x = Tensor::from_slice(&[1, 2, 3], [3], &cpu)?;
    for (times, copies) in [(1 << 62, 1), (1 << 40, 1 << 40), (usize::MAX, 1), (1, usize::MAX)] {
        let error = tiled(&x, times, copies).unwrap_err();
        assert!(matches!(error, Error::Shape(_) | Error::Argument(_)), "{error}");
    }
    let flag = Tensor::full(true, [1, 1], &cpu)?;
    let (tall, wide) = (flag.broadcast_to([1 << 40, 1])?, flag.broadcast_to([1, 1 << 40])?);
    assert!(matches!(both(&tall, &wide), Err(Error::Shape(_))));
    assert_eq!(tiled(&x, 1 << 60, 0)?.shape(), [0, 3 << 60]);
    assert_eq!(tiled(&x, 2, 1)?.to_vec()?, [1, 2, 3, 1, 2, 3]);
    Ok(())
}

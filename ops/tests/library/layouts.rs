//! Calls that the runtime rearranges give what the plain call does.

use opsmith::prelude::*;
use opsmith::testing::assert_close;
use opsmith::{Result, ops};

#[test]
fn a_permuted_input_is_reduced_where_it_lies() -> Result<()> {
    let stored = Tensor::<f64, _>::randn([6, 70, 13], 0, &Device::cpu())?;
    for order in [[0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let view = stored.permute(order)?;
        for axis in -3..3 {
            let [own, plain] = [view.clone(), view.contiguous()?].map(|x| -> Result<_> {
                let x = x.tracked();
                let (values, places) = ops::max(&x, axis)?;
                assert!(values.is_contiguous() && places.is_contiguous());
                let gradient = (&values * &values)?.sum_all()?.backward()?.of(&x)?;
                Ok((
                    values.shape().to_vec(),
                    values.to_vec()?,
                    places.to_vec()?,
                    gradient.to_vec()?,
                ))
            });
            assert_eq!(own?, plain?, "{order:?} along {axis}");
        }
    }
    Ok(())
}

#[test]
fn a_softmax_down_few_columns_is_that_of_each_column() -> Result<()> {
    let x = Tensor::<f64, _>::randn([2, 1500, 3], 0, &Device::cpu())?.tracked();
    let seed = Tensor::randn([2, 1500, 3], 1, &Device::cpu())?;
    let down = ops::softmax(&x, 1)?;
    let along = ops::softmax(&x.transpose(1, 2)?.contiguous()?, 2)?.transpose(1, 2)?;
    assert!(down.is_contiguous());
    assert_close(&down, &along.to_vec()?, 1e-12);
    let expected = along.backward_with(&seed)?.of(&x)?.to_vec()?;
    assert_close(&down.backward_with(&seed)?.of(&x)?, &expected, 1e-12);
    Ok(())
}

#[test]
fn a_refusal_names_the_shape_as_it_was_given() -> Result<()> {
    let x = Tensor::<f64, _>::zeros([3, 2000], &Device::cpu())?.transpose(0, 1)?;
    let [own, plain] = [x.clone(), x.contiguous()?].map(|x| ops::var(&x, 1, 3).unwrap_err());
    assert_eq!(own.to_string(), plain.to_string());
    Ok(())
}

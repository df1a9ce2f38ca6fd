//! The library's ops against the CPU, along each axis, at sizes that fill several blocks.

use opsmith::ops;

use crate::compare::{Run, agrees};

fn along_each_axis(body: impl Fn(&mut Run, [usize; 3], isize) -> opsmith::Result<()>) {
    for shape in [[6, 20, 32], [5, 9, 31]] {
        for axis in [1, 2] {
            agrees((shape, axis), |run| body(run, shape, axis));
        }
    }
}

#[test]
fn joining() {
    along_each_axis(|run, shape, axis| {
        let mut other = shape;
        other[axis as usize] = 6;
        let [a, b, c] = [shape, other, shape].map(|shape| run.input::<f32, _>(shape));
        run.root(ops::concat(&[a.clone(), b.clone(), c.clone()], axis)?);
        run.root(ops::stack(&[a.clone(), c], axis + 1)?);
        run.root(ops::slice_assign(&a, &b, axis, 2, 1)?);
        Ok(())
    });
}

#[test]
fn indexing() {
    along_each_axis(|run, shape, axis| {
        let (x, source) = (run.input::<f32, _>(shape), run.input(shape));
        let length = shape[axis as usize];
        let (everywhere, rows) = (run.indices(shape, length), run.indices([length], length));
        run.root(ops::gather(&x, &everywhere, axis)?);
        run.root(ops::scatter(&x, &everywhere, &source, axis)?);
        run.root(ops::index_select(&x, &rows, axis)?);
        run.root(ops::index_add(&x, &rows, &source, axis)?);
        Ok(())
    });
}

#[test]
fn reductions_and_sequences() {
    along_each_axis(|run, shape, axis| {
        let x = run.input::<f32, _>(shape);
        run.root(ops::logsumexp(&x, axis)?);
        run.root(ops::var(&x, axis, 1)?);
        run.root(ops::cumsum(&x, axis)?);
        run.root(ops::topk(&x, 8, axis, true)?.0);
        Ok(())
    });
}

#[test]
fn norms_and_losses() {
    for shape in [[4, 6, 8, 8], [6, 2, 75, 75]] {
        agrees(shape, |run| {
            let x = run.input::<f64, _>(shape);
            let (weight, bias) = (run.input([shape[1]]), run.input([shape[1]]));
            run.root(ops::batch_norm(&x, &weight, &bias, 1e-5)?.0);
            Ok(())
        });
    }
    for shape in [[300, 21], [40, 1000], [3, 20_000]] {
        agrees(shape, |run| {
            let (logits, target) = (run.input::<f32, _>(shape), run.indices([shape[0]], 21));
            run.root(ops::cross_entropy(&logits, &target, 8)?);
            Ok(())
        });
    }
    agrees("boxes", |run| {
        let (a, b) = (run.input::<f64, _>([70, 4]), run.input([70, 4]));
        run.root(ops::box_iou(&a, &b)?);
        run.root(ops::giou_loss(&a, &b)?);
        Ok(())
    });
}

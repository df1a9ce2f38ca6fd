//! Random sequences of views and assignments, against a model that copies everything.
//!
//! Each element of the model knows which element of which tracked tensor it is. All values are
//! small integers, so gradients must match exactly.

use opsmith::__private::stepped;
use opsmith::{Device, Error, RankDyn, Result, Slice, Tensor, s};

type Real = Tensor<f64, RankDyn>;

#[derive(Clone, Copy)]
struct Cell {
    value: f64,
    /// A leaf's number, and a position in it.
    source: Option<(usize, usize)>,
}

#[derive(Clone)]
struct Model {
    shape: Vec<usize>,
    cells: Vec<Cell>,
}

/// For each axis, a start, an end and a step.
type Ranges = Vec<[usize; 3]>;

/// The row-major positions in `shape` of every combination of `choices`, each an axis and its indices.
fn positions(shape: &[usize], choices: impl Iterator<Item = (usize, Vec<usize>)>) -> Vec<usize> {
    choices.fold(vec![0], |outer, (axis, indices)| {
        let stride: usize = shape[axis + 1..].iter().product();
        outer
            .iter()
            .flat_map(|start| indices.iter().map(move |index| start + index * stride))
            .collect()
    })
}

fn indices([start, end, step]: [usize; 3]) -> Vec<usize> {
    (start..end).step_by(step).collect()
}

fn slice(ranges: &Ranges) -> Slice {
    ranges.iter().fold(s![], |slice, &[start, end, step]| slice.and(stepped(start..end, step)))
}

impl Model {
    fn pick(&self, choices: Vec<(usize, Vec<usize>)>) -> Self {
        let shape = choices.iter().map(|(_, indices)| indices.len()).collect();
        let cells =
            positions(&self.shape, choices.into_iter()).iter().map(|&at| self.cells[at]).collect();
        Self { shape, cells }
    }

    fn slice(&self, ranges: &Ranges) -> Self {
        self.pick(ranges.iter().copied().map(indices).enumerate().collect())
    }

    fn broadcast(&self, shape: &[usize]) -> Self {
        let stretch =
            |(&own, &size): (&usize, &usize)| (0..size).map(|index| index.min(own - 1)).collect();
        self.pick(self.shape.iter().zip(shape).map(stretch).enumerate().collect())
    }

    /// The positions that a slice covers, and its shape.
    fn window(&self, ranges: &Ranges) -> (Vec<usize>, Vec<usize>) {
        let shape = ranges.iter().map(|&range| indices(range).len()).collect();
        (positions(&self.shape, ranges.iter().copied().map(indices).enumerate()), shape)
    }

    fn write(&mut self, positions: impl IntoIterator<Item = usize>, values: &Self) {
        positions.into_iter().zip(&values.cells).for_each(|(at, &cell)| self.cells[at] = cell);
    }
}

struct Run {
    state: u64,
    device: Device,
    leaves: Vec<Real>,
    live: Vec<(Real, Model)>,
}

impl Run {
    fn below(&mut self, bound: usize) -> usize {
        self.state = self.state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.state >> 33) as usize % bound
    }

    fn fresh(&mut self, shape: &[usize]) -> Result<(Real, Model)> {
        let leaf = (self.below(3) > 0).then_some(self.leaves.len());
        let cell = |at| Cell { value: self.below(100) as f64, source: leaf.map(|leaf| (leaf, at)) };
        let cells: Vec<_> = (0..shape.iter().product()).map(cell).collect();
        let mut real = Tensor::from_fn(shape, &self.device, |at| cells[at].value)?;
        if leaf.is_some() {
            real = real.tracked();
            self.leaves.push(real.clone());
        }
        Ok((real, Model { shape: shape.to_vec(), cells }))
    }

    fn ranges(&mut self, shape: &[usize]) -> Ranges {
        let range = |&size: &usize| match self.below(12) {
            0 => [self.below(size + 1), self.below(size + 1), 1],
            1..6 => [0, size, 1],
            _ => [self.below(size / 2 + 1), size - self.below(size / 3 + 1), 1 + self.below(2)],
        };
        shape.iter().map(range).collect()
    }

    /// Values for a part of shape `shape`: from a live tensor or the target itself if one is large enough.
    fn values(&mut self, shape: &[usize], target: &(Real, Model)) -> Result<(Real, Model)> {
        let choice = self.below(self.live.len() + 2);
        let (real, model) = self.live.get(choice).unwrap_or(target).clone();
        let shape: Vec<_> =
            shape.iter().map(|&size| if self.below(5) == 0 { 1 } else { size }).collect();
        if shape.len() != model.shape.len() || shape.iter().zip(&model.shape).any(|(a, b)| a > b) {
            return self.fresh(&shape);
        }
        let range = |(&length, &size): (&usize, &usize)| {
            let start = self.below(size - length + 1);
            [start, start + length, 1]
        };
        let ranges = shape.iter().zip(&model.shape).map(range).collect();
        Ok((real.slice(slice(&ranges))?, model.slice(&ranges)))
    }

    fn view(&mut self, (real, model): &(Real, Model)) -> Result<(Real, Model)> {
        let (shape, rank) = (&model.shape, model.shape.len());
        Ok(match self.below(9) {
            0..3 => {
                let ranges = self.ranges(shape);
                (real.slice(slice(&ranges))?, model.slice(&ranges))
            }
            3 | 4 => {
                let (first, second) = (self.below(rank), self.below(rank));
                let mut choices: Vec<_> =
                    shape.iter().map(|&size| (0..size).collect()).enumerate().collect();
                choices.swap(first, second);
                (real.transpose(first as isize, second as isize)?, model.pick(choices))
            }
            5 => {
                let wider: Vec<_> =
                    shape.iter().map(|&size| if size == 1 { 3 } else { size }).collect();
                (real.broadcast_to(wider.clone())?, model.broadcast(&wider))
            }
            6 | 7 => {
                let (mut shape, axis) = (shape.clone(), self.below(rank));
                if axis > 0 && (rank > 2 || self.below(2) == 0) {
                    shape[axis - 1] *= shape.remove(axis);
                } else if rank < 4 {
                    let factor = if shape[axis] % 2 == 0 { 2 } else { 1 };
                    shape[axis] /= factor;
                    shape.insert(axis + self.below(2), factor);
                }
                (real.reshape(shape.clone())?, Model { shape, cells: model.cells.clone() })
            }
            _ => {
                let cells = model.cells.iter().map(|&cell| Cell { source: None, ..cell }).collect();
                (real.detach(), Model { shape: shape.clone(), cells })
            }
        })
    }

    fn assign(&mut self, target: &mut (Real, Model)) -> Result<()> {
        let ranges = self.ranges(&target.1.shape);
        let (window, shape) = target.1.window(&ranges);
        let (values, cells) = self.values(&shape, target)?;
        target.0.assign(slice(&ranges), &values)?;
        target.1.write(window, &cells.broadcast(&shape));
        Ok(())
    }

    /// Through an index or a mask over the first axes of a slice.
    fn assign_rows(&mut self, target: &mut (Real, Model)) -> Result<()> {
        let ranges = self.ranges(&target.1.shape);
        let (window, shape) = target.1.window(&ranges);
        let is_masked = self.below(2) == 0;
        let (leading, others) =
            shape.split_at(if is_masked { 1 + self.below(shape.len()) } else { 1 });
        let (count, width): (usize, usize) = (leading.iter().product(), others.iter().product());
        let rows: Vec<_> = if is_masked || count == 0 {
            (0..count).filter(|_| self.below(2) == 0).collect()
        } else {
            (0..self.below(5)).map(|_| self.below(count)).collect()
        };
        let shape = [&[rows.len()], others].concat();
        let (values, cells) = self.values(&shape, target)?;
        if is_masked {
            let mask = Tensor::from_fn(leading, &self.device, |row| rows.contains(&row))?;
            target.0.assign_masked(slice(&ranges), &mask, &values)?;
        } else {
            let index: Vec<_> =
                rows.iter().map(|&row| row as i64 - (self.below(2) * count) as i64).collect();
            let index = Tensor::from_vec(index, [rows.len()], &self.device)?;
            target.0.assign_indexed(slice(&ranges), &index, &values)?;
        }
        let positions = rows.iter().flat_map(|row| &window[row * width..][..width]);
        target.1.write(positions.copied(), &cells.broadcast(&shape));
        Ok(())
    }

    fn step(&mut self) -> Result<()> {
        let choice = self.below(self.live.len());
        let mut subject = self.live.swap_remove(choice);
        match self.below(10) {
            0 => self.live.push(subject.clone()),
            1 | 2 => {
                let view = self.view(&subject)?;
                self.live.push(view);
            }
            // The view is then often the only owner of its storage.
            3 => subject = self.view(&subject)?,
            4..7 => self.assign(&mut subject)?,
            _ => self.assign_rows(&mut subject)?,
        }
        self.live.push(subject);
        Ok(())
    }

    fn check(&mut self, seed: u64) -> Result<()> {
        let mut expected: Vec<_> = self.leaves.iter().map(|leaf| vec![0.0; leaf.len()]).collect();
        let mut roots = Vec::new();
        for (real, model) in std::mem::take(&mut self.live) {
            let values: Vec<_> = model.cells.iter().map(|cell| cell.value).collect();
            assert_eq!((real.shape(), real.to_vec()?), (&model.shape[..], values), "seed {seed}");
            let weights: Vec<_> = model.cells.iter().map(|_| 1.0 + self.below(9) as f64).collect();
            for (cell, weight) in model.cells.iter().zip(&weights) {
                cell.source.inspect(|&(leaf, at)| expected[leaf][at] += weight);
            }
            roots.push((real, Tensor::from_vec(weights, model.shape, &self.device)?));
        }
        let roots: Vec<_> =
            roots.iter().map(|(root, seed)| (root.as_ref(), seed.as_ref())).collect();
        let grads = opsmith::Gradients::from_seeds(&roots)?;
        for (leaf, expected) in self.leaves.iter().zip(expected) {
            match grads.of(leaf) {
                Err(Error::Gradient(_)) => {
                    assert!(expected.iter().all(|&it| it == 0.0), "seed {seed}")
                }
                gradient => assert_eq!(gradient?.to_vec()?, expected, "seed {seed}"),
            }
        }
        Ok(())
    }
}

#[test]
fn views_and_assignments_match_a_plain_model() -> Result<()> {
    for device in crate::devices() {
        for seed in 0..if device.is_cpu() { 3000 } else { 100 } {
            let mut run =
                Run { state: seed, device: device.clone(), leaves: Vec::new(), live: Vec::new() };
            for _ in 0..2 {
                let shape: Vec<_> = (0..=run.below(3)).map(|_| 1 + run.below(5)).collect();
                let tensor = run.fresh(&shape)?;
                run.live.push(tensor);
            }
            (0..16).try_for_each(|_| run.step())?;
            run.check(seed)?;
        }
    }
    Ok(())
}

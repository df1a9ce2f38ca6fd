//! The tensor cores' instructions, for which a warp holds matrices in fragments, a few elements to a lane.

use super::Lowered;
use super::modifiers::Modifiers;
use super::operand::exactly;
use super::scope::Lowering;
use crate::float::{Format, Rounding};
use crate::limits::WARP_SIZE;
use crate::program::{Action, Op, Preset, Reg, Row, Strength};
use crate::ptx::{Operand, Space, Type};

/// A register of each lane holds an 8 by 8 matrix of 16-bit elements: four lanes to a row, in order.
const SIDE: usize = 8;

/// The lane that holds an element of such a matrix, and the element's first bit in the register.
fn holder(row: usize, column: usize) -> (usize, usize) {
    (4 * row + column / 2, 16 * (column % 2))
}

fn vector<'o, 'a>(operand: &'o Operand<'a>, length: usize) -> Lowered<&'o [Operand<'a>]> {
    match operand {
        Operand::Vector(elements) if elements.len() == length => Ok(elements),
        _ => Err(format!("needs {length} registers in braces")),
    }
}

impl<'a> Lowering<'a> {
    fn fragment(&mut self, operand: &Operand<'a>, length: usize) -> Lowered<Vec<Reg>> {
        vector(operand, length)?.iter().map(|element| self.source(element, Type::B32)).collect()
    }

    fn results(&mut self, operand: &Operand<'a>, length: usize) -> Lowered<Vec<Reg>> {
        let elements = vector(operand, length)?.iter();
        elements.map(|element| self.destination(element, Type::B32)).collect()
    }

    fn whole_warp(&mut self, modifiers: &mut Modifiers) -> Lowered {
        modifiers.require("sync")?;
        modifiers.require("aligned")?;
        self.emit(Op::WholeWarp);
        Ok(())
    }

    /// `ldmatrix`: lane `8 * i + r` gives the address of row `r` of matrix `i`.
    pub(super) fn load_matrices(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        self.whole_warp(modifiers)?;
        modifiers.require("m8n8")?;
        modifiers.require("b16")?;
        modifiers.require("shared shared::cta")?;
        let count = modifiers.required_choice(&[("x1", 1), ("x2", 2), ("x4", 4)])?;
        let transposes = modifiers.take("trans");
        let [results, address] = exactly(operands)?;
        let results = self.results(results, count)?;

        let words: Vec<Reg> = (0..SIDE / 2).map(|_| self.temporary()).collect();
        let (space, strength) = (Space::Shared, Strength::Plain);
        let load = self.access(Action::Load, address, space, strength, Type::B32, words.clone())?;
        let lane = self.preset(Preset::Lane);
        let has_row =
            self.temporary_from([lane], move |[lane]| u64::from((lane as usize) < SIDE * count));
        self.emit_where(has_row, Op::Access(load));

        self.emit(Op::Compute(Box::new(move |rows: &mut [Row], _| {
            for (matrix, &result) in results.iter().enumerate() {
                let mut fragments = [0; WARP_SIZE];
                for (row, column) in (0..SIDE * SIDE).map(|at| (at / SIDE, at % SIDE)) {
                    let word = rows[words[column / 2]][SIDE * matrix + row];
                    let (lane, bit) =
                        if transposes { holder(column, row) } else { holder(row, column) };
                    fragments[lane] |= (word >> (16 * (column % 2)) & 0xffff) << bit;
                }
                rows[result] = fragments;
            }
        })));
        Ok(())
    }

    /// `mma`: `d = a * b + c` for a 16 by 8 `d` of f32, and `a` and `b` of a half type.
    pub(super) fn multiply_matrices(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        self.whole_warp(modifiers)?;
        let blocks = modifiers.required_choice(&[("m16n8k8", 1), ("m16n8k16", 2)])?;
        let format = match modifiers.take_rest()[..] {
            ["row", "col", "f32", "f16", "f16", "f32"] => Format::F16,
            ["row", "col", "f32", "bf16", "bf16", "f32"] => Format::BF16,
            _ => return Err("only .row.col with f16 or bf16 factors and f32 sums is known".into()),
        };
        let [d, a, b, c] = exactly(operands)?;
        let (a, b) = (self.fragment(a, 2 * blocks)?, self.fragment(b, blocks)?);
        let (c, d) = (self.fragment(c, 4)?, self.results(d, 4)?);

        self.emit(Op::Compute(Box::new(move |rows: &mut [Row], _| {
            // The blocks of `a` go down and then across. Each block of `b` is held transposed.
            let line = |registers: &[Reg], step: usize, row: usize| -> [f64; 2 * SIDE] {
                std::array::from_fn(|k| {
                    let (lane, bit) = holder(row, k % SIDE);
                    let register = registers.get(k / SIDE * step);
                    register.map_or(0.0, |&register| format.decode(rows[register][lane] >> bit))
                })
            };
            let a: [_; 2 * SIDE] = std::array::from_fn(|row| line(&a[row / SIDE..], 2, row % SIDE));
            let b: [_; SIDE] = std::array::from_fn(|column| line(&b, 1, column));
            let sums: [Row; 4] = std::array::from_fn(|index| {
                std::array::from_fn(|lane| {
                    let (row, column) = (lane / 4 + SIDE * (index / 2), lane % 4 * 2 + index % 2);
                    let terms = a[row].iter().zip(&b[column]).map(|(a, b)| a * b);
                    truncate(terms.fold(Format::F32.decode(rows[c[index]][lane]), |a, b| a + b))
                })
            });
            d.iter().zip(sums).for_each(|(&register, sum)| rows[register] = sum);
        })));
        Ok(())
    }
}

/// PTX leaves the rounding of the sum open. Toward zero is the choice that drifts most, so no test can rely on better.
fn truncate(sum: f64) -> u64 {
    match sum as f32 {
        nearest if nearest.is_infinite() => nearest.to_bits().into(),
        _ => Format::F32.encode(sum, Rounding::TowardZero),
    }
}

//! Sums that have the form of a matrix product, or nearly.

use super::{Axis, Element, Generator, Variable};

/// What a factor may be made of a read `@`, and a result of a sum.
const FACTORS: &[&str] =
    &["@", "@", "@", "@", "@.max(0.0)", "@.sin()", "(@ * 0.5)", "(@ * #f)", "(@ + #f)"];
const EPILOGUES: &[&str] =
    &["@", "@", "@", "(@ + #f)", "@.tanh()", "(@ * #f)", "(if #t { @ } else { #f })"];

impl Generator {
    pub(super) fn matrix_shape(&mut self) -> Vec<Axis> {
        let mut shape = vec![self.named_axis(), self.named_axis()];
        shape.extend(self.random.one_in(3).then(|| self.named_axis()));
        for at in 1..shape.len() {
            if shape[at].is_group() && shape[..at].iter().any(Axis::is_group) {
                shape[at] = Axis::Given("N");
            }
        }
        shape
    }

    pub(super) fn suits_a_product(&self, shape: &[Axis]) -> bool {
        shape.len() >= 2 && self.loops < 2 && !shape.iter().any(Axis::is_literal)
    }

    /// A tensor whose last two axes are the rows and the columns of a product.
    pub(super) fn product(&mut self, shape: &[Axis]) -> String {
        let body = self.closure(shape, |this| {
            let free = this.indices(shape.len());
            let depth: Vec<_> =
                (0..this.random.pick(&[1, 1, 2])).map(|_| this.named_axis()).collect();
            let term = this.closure(&depth, |this| {
                let summed = this.indices(depth.len());
                let [a, b] = [1, 2].map(|back| {
                    let mut own = free.clone();
                    own.remove(own.len() - back);
                    own.retain(|_| !this.random.one_in(8));
                    let read = this.read_along([own, summed.clone()].concat());
                    this.fill(FACTORS).replacen('@', &read, 1)
                });
                format!("{a} * {b}")
            });
            this.fill(EPILOGUES).replacen('@', &format!("sum({term})"), 1)
        });
        format!("tensor({body})")
    }

    /// The variables of the innermost loops.
    fn indices(&self, count: usize) -> Vec<Variable> {
        let is_counter =
            |it: &&Variable| it.name.starts_with('i') && matches!(it.element, Element::Index(_));
        let mut indices: Vec<_> =
            self.locals.iter().rev().filter(is_counter).take(count).cloned().collect();
        indices.reverse();
        indices
    }

    /// An element of a new input that follows `indices`, two of which may share a window.
    fn read_along(&mut self, mut indices: Vec<Variable>) -> String {
        if self.random.one_in(3) {
            indices.reverse();
        }
        let mut axes = Vec::new();
        let (mut index, mut is_padded) = (Vec::new(), false);
        while let Some(Variable { name, element: Element::Index(axis), .. }) = indices.pop() {
            let is_plain = matches!(axis, Axis::Given(_))
                || axis.is_group() && !axes.iter().any(Axis::is_group);
            if is_plain && !self.random.one_in(4) {
                axes.push(axis);
                index.push(name);
                continue;
            }
            let step = self.scalar_param("step: usize");
            let other =
                indices.pop_if(|_| self.random.one_in(2)).map_or("1".to_owned(), |it| it.name);
            let forms =
                ["a * s + b - 1", "a + b * s", "a - b", "a / 2 + b", "a % 2 + b * 2", "a + s"];
            let spell = |word| match word {
                "a" => format!("({name} as i64)"),
                "b" => format!("({other} as i64)"),
                "s" => step.clone(),
                other => other.to_owned(),
            };
            index
                .push(self.random.pick(&forms).split(' ').map(spell).collect::<Vec<_>>().join(" "));
            axes.push(Axis::Given("N"));
            is_padded = true;
        }
        let (input, index) = (self.new_input(Element::Float, axes).name, index.join(", "));
        if is_padded && !self.random.one_in(8) {
            format!("{input}.get([{index}]).unwrap_or(0.0)")
        } else {
            format!("{input}[[{index}]]")
        }
    }
}

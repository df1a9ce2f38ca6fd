//! Expressions that give a tensor of a wanted shape.

use super::{Axis, Element, Generator};

/// What takes a float tensor and keeps its shape.
const CALLS: &[&str] = &[
    "silu",
    "times",
    "softmax",
    "running",
    "sorted",
    "centre",
    "bend",
    "mix",
    "smear",
    "op::save",
    "op::recompute",
    "stop_grad",
];

impl Generator {
    pub(super) fn tensor(&mut self, element: &Element, shape: &[Axis]) -> String {
        let Some((first, rest)) = shape.split_first() else { return self.scalar(element) };
        let is_float = *element == Element::Float;
        if let Some(view) = self.view(element, shape).filter(|_| self.random.one_in(5)) {
            return view;
        }
        let choice = if self.spend() { self.choose(20) } else { usize::MAX };
        match (choice, first) {
            (0, _) => self.branches(|this| this.tensor(element, shape)),
            (1..=3, _) if self.loops < 3 => self.scatter(element, shape),
            (4, _) if *element != Element::Bool && !first.is_literal() && self.ranges == 0 => {
                format!("cumsum({})", self.closure(&shape[..1], |this| this.tensor(element, rest)))
            }
            (19, _) if !first.is_literal() && self.loops < 3 => self.scan(element, first, rest),
            (17 | 18, _) if is_float && self.suits_a_product(shape) => self.product(shape),
            (5..=7, _) if is_float => self.call(shape),
            (8..=16, Axis::Joined { name, parts, is_sum }) => {
                let [a, b] = parts.map(|part| [&[Axis::Given(part)], rest].concat());
                let pieces = match is_sum {
                    true => format!("({}, {})", self.tensor(element, &a), self.tensor(element, &b)),
                    false => self.closure(&a[..1], |this| this.tensor(element, &b)),
                };
                format!("op::join::<{name}>({pieces})")
            }
            (_, Axis::Literal(size)) => {
                format!(
                    "(0..{size}).map({})",
                    self.closure(&shape[..1], |this| this.tensor(element, rest))
                )
            }
            _ => {
                let named = shape.iter().take_while(|axis| !axis.is_literal()).count();
                let (outer, inner) = shape.split_at(named.min(1 + self.random.below(4)));
                format!("tensor({})", self.closure(outer, |this| this.tensor(element, inner)))
            }
        }
    }

    /// A tensor in scope, or what is left of one after some indices.
    fn view(&mut self, element: &Element, shape: &[Axis]) -> Option<String> {
        let all = self.inputs.iter().chain(&self.locals);
        let fitting = all.filter(|it| it.element == *element && it.shape.ends_with(shape)).cloned();
        let whole = self.random.pick_from(fitting)?;
        let leading = &whole.shape[..whole.shape.len() - shape.len()];
        let index: String = leading.iter().map(|axis| format!("[{}]", self.index(axis))).collect();
        Some(whole.name + &index)
    }

    fn call(&mut self, shape: &[Axis]) -> String {
        let argument = self.tensor(&Element::Float, shape);
        let name = CALLS[self.choose(CALLS.len())];
        let has_row = shape.last().is_some_and(|last| !last.is_group());
        match name {
            "times" | "mix" => {
                format!("{name}({argument}, {})", self.tensor(&Element::Float, shape))
            }
            "softmax" | "sorted" | "smear" if !has_row => argument,
            "running" | "sorted" | "smear" if self.ranges > 0 => argument,
            "centre" if shape.iter().any(Axis::is_group) => argument,
            "centre" => format!("centre({argument}, {})", self.random.below(shape.len())),
            _ => format!("{name}({argument})"),
        }
    }

    fn scatter(&mut self, element: &Element, shape: &[Axis]) -> String {
        let names =
            ["scatter", "scatter", "scatter_max", "scatter_min", "scatter_add", "scatter_add"];
        let name = self.random.pick(&names[..if *element == Element::Bool { 2 } else { 6 }]);
        let base = self.tensor(element, shape);
        let (indexed, rest) = shape.split_at(1 + self.random.below(shape.len()));
        let mut axes = vec![self.named_axis()];
        axes.extend(
            indexed[1..].iter().filter(|it| !it.is_literal() && !self.random.one_in(3)).cloned(),
        );
        let updates = self.closure(&axes, |this| {
            let index: Vec<_> = indexed.iter().map(|axis| this.index(axis)).collect();
            let update = format!("([{}], {})", index.join(", "), this.tensor(element, rest));
            if this.random.one_in(4) {
                format!("{}.then(|| {update})", this.test())
            } else {
                update
            }
        });
        format!("{name}({base}, {updates})")
    }
}

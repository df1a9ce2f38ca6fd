//! Sequential loops, and the variables that they carry.

use super::{Axis, Element, Generator, Variable};

impl Generator {
    pub(super) fn scan(&mut self, element: &Element, along: &Axis, state: &[Axis]) -> String {
        let start = self.tensor(element, state);
        self.scope(|this| {
            let last = this.declare("h", element.clone(), state.to_vec());
            let index = this.declare("i", Element::Index(along.clone()), Vec::new());
            this.loops += 1;
            let next = this.block(|this| this.next_value(&last, element, state));
            format!("scan({start}, |{last}, {index}: {}| {next})", along.name())
        })
    }

    /// New variables, and a loop that changes them.
    pub(super) fn sequential_loop(&mut self) -> String {
        let (mut text, mut carried) = (String::new(), Vec::new());
        for _ in 0..1 + self.random.below(2) {
            let shape = if self.random.one_in(2) { self.shape(1) } else { Vec::new() };
            let element = if carried.is_empty() { Element::Float } else { self.element() };
            let first = self.tensor(&element, &shape);
            let name = self.declare("m", element.clone(), shape.clone());
            text += &format!("let mut {name} = {first}; ");
            carried.push(Variable { name, element, shape });
        }
        text + &self.repeat(&carried)
    }

    fn repeat(&mut self, carried: &[Variable]) -> String {
        self.scope(|this| {
            let (axis, mut ending) = (this.named_axis().name(), String::new());
            let range = match this.choose(9) {
                0 => format!("1..{axis}"),
                1 => format!("(0..{axis}).rev()"),
                2 => format!("0..{}", this.scalar_param("k: usize")),
                3 => this.fill(&["0..(#i) % 4"]),
                4 => this.fill(&["((#i).max(0) % 3..4).step_by(2)"]),
                5 => {
                    ending = this.fill(&["if #t { break; }"]);
                    "0..3".to_owned()
                }
                _ => format!("0..{axis}"),
            };
            let step = this.declare("s", Element::Int, Vec::new());
            this.loops += 1;
            format!("for {step} in {range} {{ {}{ending} }}", this.steps(carried))
        })
    }

    fn steps(&mut self, carried: &[Variable]) -> String {
        self.scope(|this| {
            let mut text = String::new();
            while this.random.one_in(2) && this.spend() {
                text += &match this.choose(7) {
                    0 => this.fill(&["if #t { break; }", "if #t { continue; }"]),
                    1 => format!("if {} {{ {} }}", this.test(), this.steps(carried)),
                    2 if this.loops < 3 => this.repeat(carried),
                    3 => this.statement(),
                    _ => this.change(carried),
                };
            }
            text + &this.change(carried)
        })
    }

    /// Assigns a variable, or a part of it.
    fn change(&mut self, carried: &[Variable]) -> String {
        let Variable { mut name, element, shape } = self.random.pick(carried);
        let (indexed, rest) = shape.split_at(self.random.below(shape.len() + 1));
        let mut text = String::new();
        for axis in indexed {
            let (index, position) = (self.index(axis), self.fresh("j"));
            text += &format!("let {position} = {index}; ");
            name += &format!("[{position}]");
        }
        format!("{text}{name} = {};", self.next_value(&name, &element, rest))
    }

    /// A value of the shape of `last`, which it often depends on.
    fn next_value(&mut self, last: &str, element: &Element, shape: &[Axis]) -> String {
        let other = self.tensor(element, shape);
        match (element, self.random.below(3)) {
            (Element::Float, 1..) if shape.is_empty() => {
                format!("({last} * ({other})).sin() + 0.5 * {last}")
            }
            (Element::Float, 1..) => format!("times(silu({last}), {other})"),
            _ => other,
        }
    }
}

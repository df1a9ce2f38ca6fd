//! Random well-typed ops, as source text.
//!
//! An op is written from its result inwards, and gets a parameter whenever its body wants one.

mod loops;
pub mod movers;
mod products;
pub mod samplers;
mod scalars;
mod statements;
mod tensors;

use crate::random::Random;

pub const CALLEES: &str = include_str!("callees.rs");

const MOST_INPUTS: usize = 4;

#[derive(Clone, Debug, PartialEq)]
enum Axis {
    Literal(usize),
    /// One that inputs give.
    Given(&'static str),
    Group(&'static str),
    /// One that the body defines.
    Computed(String),
    /// The sum or the product of two others, which `op::join` can fill.
    Joined {
        name: String,
        parts: [&'static str; 2],
        is_sum: bool,
    },
}

impl Axis {
    fn name(&self) -> String {
        match self {
            Self::Literal(size) => size.to_string(),
            Self::Given(name) | Self::Group(name) => (*name).to_owned(),
            Self::Computed(name) | Self::Joined { name, .. } => name.clone(),
        }
    }

    fn is_literal(&self) -> bool {
        matches!(self, Self::Literal(_))
    }

    fn is_group(&self) -> bool {
        matches!(self, Self::Group(_))
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Element {
    Float,
    Int,
    Bool,
    /// An index that carries this axis.
    Index(Axis),
}

/// A name in scope. A scalar has no axes.
#[derive(Clone)]
struct Variable {
    name: String,
    element: Element,
    shape: Vec<Axis>,
}

struct Generator {
    random: Random,
    params: Vec<String>,
    inputs: Vec<Variable>,
    /// The axes that some input gives.
    given: Vec<Axis>,
    axes: Vec<Axis>,
    locals: Vec<Variable>,
    names: usize,
    /// Picks this op's favourite at each kind of choice, so that rare constructs meet each other.
    taste: u64,
    /// How many more constructs the op may get before all that is open ends in leaves.
    budget: usize,
    /// The loops around the text being written, and those of them that are run-time ranges.
    loops: usize,
    ranges: usize,
}

/// An op named `op_SEED`, generic in the float type `T`.
pub fn op(seed: u64) -> String {
    let mut random = Random::new(seed);
    let budget = random.pick(&[4, 8, 12, 20, 30]);
    let mut generator = Generator {
        random,
        params: Vec::new(),
        inputs: Vec::new(),
        given: Vec::new(),
        axes: Vec::new(),
        locals: Vec::new(),
        names: 0,
        taste: seed,
        budget,
        loops: 0,
        ranges: 0,
    };
    generator.choose_axes();
    let (result, body) = generator.body();
    for axis in generator.axes.clone() {
        let is_used = body.contains(&axis.name()) || result.contains(&axis.name());
        if matches!(axis, Axis::Given(_) | Axis::Group(_)) && is_used {
            generator.require_given(&axis);
        }
    }
    if generator.given.is_empty() {
        generator.require_given(&Axis::Given("N"));
    }
    let params = generator.params.join(", ");
    format!("#[op]\nfn op_{seed}<T: Float>({params}){result} {{\n{body}\n}}\n")
}

fn spell(element: &Element, shape: &[Axis]) -> String {
    let ty = match element {
        Element::Float => "T",
        Element::Bool => "bool",
        _ => "i64",
    };
    let axis = |it: &Axis| {
        if it.is_group() { format!(", [{}]", it.name()) } else { format!(", {}", it.name()) }
    };
    format!("Tensor<{ty}{}>", shape.iter().map(axis).collect::<String>())
}

impl Generator {
    fn choose_axes(&mut self) {
        self.axes =
            ["N", "M", "C"][..1 + self.random.below(3)].iter().map(|&it| Axis::Given(it)).collect();
        if self.random.one_in(3) {
            self.axes.push(Axis::Literal(self.random.pick(&[1, 2, 3, 4, 10])));
        }
        match self.random.below(10) {
            0..=2 => self.axes.push(Axis::Group("G")),
            3 => {
                let shape = vec![Axis::Group("A"), Axis::Given("D"), Axis::Group("B")];
                self.axes.truncate(1);
                self.axes.extend(shape.clone());
                self.new_input(Element::Float, shape);
                self.params.push("axis: Axis<D>".to_owned());
            }
            _ => {}
        }
    }

    /// The return type, and the statements.
    fn body(&mut self) -> (String, String) {
        let mut lines = Vec::new();
        let updated = self.random.one_in(10).then(|| {
            let shape = self.input_shape();
            let name = self.fresh("p");
            self.params.push(format!("{name}: &mut {}", spell(&Element::Float, &shape)));
            self.given.extend(shape.clone());
            self.inputs.push(Variable {
                name: name.clone(),
                element: Element::Float,
                shape: shape.clone(),
            });
            (name, shape)
        });
        let reserve = self.budget / 2;
        self.budget -= reserve;
        for _ in 0..self.random.below(4) {
            lines.push(if self.random.one_in(3) { self.new_axis() } else { self.statement() });
        }
        self.budget += reserve;
        if let Some((name, shape)) = &updated {
            lines.push(format!("*{name} = {};", self.tensor(&Element::Float, shape)));
            if self.random.one_in(2) {
                return (String::new(), lines.join("\n"));
            }
        }
        let (mut types, mut values) = (Vec::new(), Vec::new());
        for output in 0..self.random.pick(&[1, 1, 1, 2]) {
            let element = if output > 0 { self.element() } else { Element::Float };
            let is_product = output == 0 && self.taste.is_multiple_of(4);
            let shape = if is_product { self.matrix_shape() } else { self.shape(0) };
            self.budget += 2;
            values.push(if is_product {
                self.product(&shape)
            } else {
                self.tensor(&element, &shape)
            });
            types.push(spell(&element, &shape));
        }
        let [result, value] = [types, values].map(|parts| match &parts[..] {
            [only] => only.clone(),
            _ => format!("({})", parts.join(", ")),
        });
        lines.push(value);
        (format!(" -> {result}"), lines.join("\n"))
    }

    fn fresh(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{stem}{}", self.names)
    }

    /// One of `count` alternatives. The count tells the kinds of choice apart.
    fn choose(&mut self, count: usize) -> usize {
        let favourite =
            Random::new(self.taste << 16 | (count * 2 + self.random.below(2)) as u64).below(count);
        if self.random.one_in(2) { favourite } else { self.random.below(count) }
    }

    /// Takes one construct from the budget, if there is one left.
    fn spend(&mut self) -> bool {
        self.budget.checked_sub(1).inspect(|&rest| self.budget = rest).is_some()
    }

    fn element(&mut self) -> Element {
        self.random.pick(&[
            Element::Float,
            Element::Float,
            Element::Float,
            Element::Float,
            Element::Int,
            Element::Bool,
        ])
    }

    fn axis(&mut self) -> Axis {
        self.random.pick(&self.axes)
    }

    fn named_axis(&mut self) -> Axis {
        let named = self.axes.iter().filter(|axis| !axis.is_literal()).cloned();
        self.random.pick_from(named).unwrap_or(Axis::Given("N"))
    }

    /// At least `least` axes, often those of a tensor in scope.
    fn shape(&mut self, least: usize) -> Vec<Axis> {
        let known = self.inputs.iter().chain(&self.locals).map(|it| it.shape.clone());
        let most = 3_usize.saturating_sub(self.loops).max(1);
        match self.random.pick_from(known.filter(|it| (1..=most).contains(&it.len()))) {
            Some(shape) if self.random.one_in(2) => shape,
            _ => {
                let rank = self.random.pick(&[0, 1, 1, 2, 2, 2, 3]).clamp(least, most);
                let mut shape: Vec<Axis> = Vec::new();
                for axis in (0..rank).map(|_| self.axis()).collect::<Vec<_>>() {
                    if !shape.contains(&axis) || !axis.is_group() && self.random.one_in(4) {
                        shape.push(axis);
                    }
                }
                shape
            }
        }
    }

    /// Axes that an input can have, mostly ones that there is an index on.
    fn input_shape(&mut self) -> Vec<Axis> {
        let indexed = self.locals.iter().filter_map(|local| match &local.element {
            Element::Index(axis) if local.shape.is_empty() => Some(axis.clone()),
            _ => None,
        });
        let mut shape: Vec<_> = indexed.collect();
        shape.retain(|_| !self.random.one_in(4));
        if shape.is_empty() && !self.random.one_in(8) || self.random.one_in(6) {
            shape.insert(self.random.below(shape.len() + 1), self.axis());
        }
        if self.random.one_in(6) {
            shape.reverse();
        }
        let mut groups = 0;
        shape.retain(|axis| {
            groups += usize::from(axis.is_group());
            matches!(axis, Axis::Literal(_) | Axis::Given(_)) || axis.is_group() && groups == 1
        });
        shape.truncate(3);
        shape
    }

    fn new_input(&mut self, element: Element, shape: Vec<Axis>) -> Variable {
        let name = self.fresh("x");
        let mut ty = spell(&element, &shape);
        if self.random.one_in(2) {
            ty = ty.replace("[G]", "Broadcast<[G]>");
        }
        if ty.contains('[') || !self.random.one_in(20) || shape.first() != Some(&Axis::Given("M")) {
            let mark = if element == Element::Float && self.random.one_in(20) {
                "#[no_grad] "
            } else {
                ""
            };
            self.params.push(format!("{mark}{name}: {ty}"));
        } else {
            self.params.push(format!("{name}: &[{}; M]", spell(&element, &shape[1..])));
            self.given.extend(shape.clone());
            return Variable { name, element, shape };
        }
        self.given.extend(shape.clone());
        self.inputs.push(Variable {
            name: name.clone(),
            element: element.clone(),
            shape: shape.clone(),
        });
        Variable { name, element, shape }
    }

    fn require_given(&mut self, axis: &Axis) {
        if !self.given.contains(axis) {
            self.new_input(Element::Bool, vec![axis.clone()]);
        }
    }

    /// The name of a scalar parameter, which is added at its first use.
    fn scalar_param(&mut self, declaration: &str) -> String {
        if !self.params.iter().any(|param| param == declaration) {
            self.params.push(declaration.to_owned());
        }
        declaration.split(':').next().unwrap_or_default().to_owned()
    }

    fn declare(&mut self, stem: &str, element: Element, shape: Vec<Axis>) -> String {
        let name = self.fresh(stem);
        self.locals.push(Variable { name: name.clone(), element, shape });
        name
    }

    /// Writes something whose names end with it.
    fn scope(&mut self, write: impl FnOnce(&mut Self) -> String) -> String {
        let (locals, loops, ranges) = (self.locals.len(), self.loops, self.ranges);
        let text = write(self);
        self.locals.truncate(locals);
        (self.loops, self.ranges) = (loops, ranges);
        text
    }

    /// `|i: N, j: M| body`. The index on a literal axis has no type.
    fn closure(&mut self, axes: &[Axis], body: impl FnOnce(&mut Self) -> String) -> String {
        self.scope(|this| {
            let mut params = Vec::new();
            for axis in axes {
                let name = this.declare("i", Element::Index(axis.clone()), Vec::new());
                params.push(if axis.is_literal() {
                    name
                } else {
                    format!("{name}: {}", axis.name())
                });
                this.loops += 1;
            }
            format!("|{}| {}", params.join(", "), this.block(body))
        })
    }

    /// What `value` writes, sometimes after statements.
    fn block(&mut self, value: impl FnOnce(&mut Self) -> String) -> String {
        self.scope(|this| {
            let mut statements = String::new();
            while this.random.one_in(4) && this.spend() {
                statements += &(this.statement() + " ");
            }
            if statements.is_empty() {
                value(this)
            } else {
                format!("{{ {statements}{} }}", value(this))
            }
        })
    }

    /// `if` and `else`, with what `value` writes in each.
    fn branches(&mut self, mut value: impl FnMut(&mut Self) -> String) -> String {
        let test = self.test();
        format!(
            "(if {test} {{ {} }} else {{ {} }})",
            self.block(&mut value),
            self.block(&mut value)
        )
    }

    /// Fills each hole of a template: `#f` with a float, `#i` with an integer and `#t` with a test.
    fn fill(&mut self, templates: &[&str]) -> String {
        let mut parts = templates[self.choose(templates.len())].split('#');
        let mut text = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            text += &match &part[..1] {
                "f" => self.float(),
                "i" => self.int(),
                _ => self.test(),
            };
            text += &part[1..];
        }
        text
    }
}

//! Scalar expressions. Each can take a method call or stand beside an operator as it is.

use super::{Axis, Element, Generator, MOST_INPUTS, Variable, spell};

const ARITHMETIC: &[&str] = &["(#f + #f)", "(#f - #f)", "(#f * #f)", "(#f * #f)", "(-#f)"];

/// These keep finite numbers finite and small.
const FUNCTIONS: &[&str] = &[
    "(#f / (#f.abs() + 0.5))",
    "#f.max(#f)",
    "#f.min(#f)",
    "#f.max(0.0)",
    "#f.abs()",
    "#f.clamp(-0.5, 0.5)",
    "#f.sin()",
    "#f.cos()",
    "#f.tanh()",
    "#f.atan()",
    "#f.asinh()",
    "#f.erf()",
    "#f.sigmoid()",
    "#f.softplus()",
    "#f.tanh().exp()",
    "#f.sin().tan()",
    "#f.sin().exp2()",
    "#f.cos().exp_m1()",
    "#f.atan().sinh()",
    "#f.atan().cosh()",
    "(#f.sin() * 0.75).asin()",
    "(#f.sin() * 0.75).acos()",
    "(#f.sin() * 0.75).atanh()",
    "#f.abs().ln_1p()",
    "(#f.abs() + 0.5).log2()",
    "(#f.abs() + 0.5).recip()",
    "(#f.powi(2) + 0.5).rsqrt()",
    "(#f.powi(2) + 0.5).cbrt()",
    "#f.tanh().powi(3)",
    "#f.sigmoid().powf(#f.sin())",
    "#f.hypot(#f)",
    "#f.atan2(#f.abs() + 0.5)",
    "#f.mul_add(#f, #f)",
    "#f.floor()",
    "#f.fract()",
    "(#f % 0.75)",
    "#f.max(0.0).sqrt()",
    "({ let v = #f; let root = (v.sqrt() * #f).tanh(); if v > 0.0 { root } else { #f } })",
    "({ let v = #f; if v > 0.0 { v.ln() } else { #f } })",
    "({ let v = #f; let weight = v.sqrt() * #f; (0..(v > 0.0) as i64).sum(|_| weight * #f) })",
    "({ let v = #f; if v == 0.0 { 1.0 } else { v.sin() / v } })",
];

const SPECIAL: &[&str] = &[
    "stop_grad(#f)",
    "op::save(#f)",
    "op::recompute(#f)",
    "blend(#f, #f)",
    "snap(#f, #f)",
    "(#i as T)",
    "(#t as i64 as T)",
    "(op::uniform(7, #i) as T)",
    "[#f, #f, #f][#i.rem_euclid(3)]",
    "({ let twice = |v: T| v * #f; twice(#f) - twice(#f) })",
    "(match #i { ..0 | 2 => #f, 1 if #t => #f, other => #f * (other % 3) as T })",
    "(match (#t.then(|| #f), #t) { (None, _) => #f, (Some(v), true) => v * #f, (Some(v), _) => v })",
];

const INTEGERS: &[&str] = &[
    "(#i + #i)",
    "(#i - #i)",
    "(#i + 1)",
    "(#i - 1)",
    "(2 * #i)",
    "(#i * #i % 7)",
    "(#i / 2)",
    "(#i / (#i + N as i64))",
    "#i.min(#i)",
    "#i.max(0)",
    "#i.abs()",
    "(#i ^ 1)",
    "((#i % 3).pow(#i % 3 + 1) % 5)",
    "(#t as i64)",
    "((#f.sin() * 2.5).floor() as i64)",
];

const TESTS: &[&str] = &[
    "(#f > #f)",
    "(#f > 0.0)",
    "(#f <= 0.5)",
    "(#i < #i)",
    "(#i == #i)",
    "(#i % 2 == 0)",
    "(#t && #t)",
    "(#t || #t)",
    "(!#t)",
];

impl Generator {
    pub(super) fn scalar(&mut self, element: &Element) -> String {
        match element {
            Element::Float => self.float(),
            Element::Int => self.int(),
            Element::Bool => self.test(),
            Element::Index(axis) => self.index(axis),
        }
    }

    pub(super) fn float(&mut self) -> String {
        if self.random.one_in(5) || !self.spend() {
            return match self.random.below(14) {
                0 => format!("({:?} as T)", self.random.pick(&[0.0, 1.0, 0.5, 2.0, -0.25])),
                1 => self.scalar_param("alpha: T"),
                _ => self.read(&Element::Float),
            };
        }
        match self.choose(21) {
            0..=5 => self.fill(ARITHMETIC),
            6..=8 => self.fill(FUNCTIONS),
            9 => self.fill(SPECIAL),
            10 | 11 => self.branches(Self::float),
            12 => self.guarded_read(),
            13 if self.random.one_in(2) => self.optional(),
            13 if self.random.one_in(2) => self.ragged_read(),
            13 => {
                let shape = [Axis::Given("N")];
                let [a, b] = [(); 2].map(|()| self.tensor(&Element::Float, &shape));
                format!("dot({a}, {b})")
            }
            20 if self.random.one_in(2) => self.coordinates(),
            _ if self.loops > 3 => self.fill(ARITHMETIC),
            14 => self.reduction(&["prod"], |this| format!("{}.tanh()", this.float())),
            _ => self.reduction(&["sum", "sum", "sum", "mean", "max", "min"], Self::float),
        }
    }

    pub(super) fn int(&mut self) -> String {
        if self.random.one_in(2) || !self.spend() {
            let indices = self.locals.iter().filter(|it| {
                it.shape.is_empty() && matches!(it.element, Element::Index(_) | Element::Int)
            });
            let index = self.random.pick_from(indices.map(|it| it.name.clone()));
            return match (self.random.below(10), index) {
                (0..=5, Some(index)) => format!("({index} as i64)"),
                (0 | 6, _) => self.scalar_param("k: usize"),
                (1 | 7, _) => format!("({} as i64)", self.axis().name()),
                (2, _) => format!("{}_i64", self.random.below(3)),
                _ => self.read(&Element::Int),
            };
        }
        match self.random.below(12) {
            0 => self.branches(Self::int),
            1 if self.loops < 4 => self.reduction(&["count"], Self::test),
            2 if self.loops < 4 => self.reduction(&["sum", "max"], Self::int),
            3 if self.loops < 4 => {
                let axis = self.axis();
                format!("({} as i64)", self.best_position(&axis))
            }
            _ => self.fill(INTEGERS),
        }
    }

    pub(super) fn test(&mut self) -> String {
        match (self.random.below(10), self.spend()) {
            (0 | 1, _) => self.scalar_param("flag: bool"),
            (2, _) => self.read(&Element::Bool),
            (3, true) if self.loops < 4 => self.reduction(&["any", "all"], Self::test),
            (_, true) => self.fill(TESTS),
            (_, false) => self.fill(&TESTS[..6]),
        }
    }

    /// One of the named reductions, over axes or over a range.
    pub(super) fn reduction(
        &mut self,
        names: &[&str],
        term: impl FnOnce(&mut Self) -> String,
    ) -> String {
        let name = self.random.pick(names);
        let axis = self.axis();
        if self.random.one_in(6) {
            let size = axis.name();
            let (start, end) = (self.int(), self.int());
            let range = self.random.pick(&[
                format!("0..({end} + 1).min({size})"),
                format!("{start}.max(0)..{size}"),
                format!("{start}.max(0)..({start} + 2).min({size})"),
                format!("{start}..{end}.min({start} + 5)"),
            ]);
            return self.scope(|this| {
                (this.loops, this.ranges) = (this.loops + 1, this.ranges + 1);
                let index = this.declare("r", Element::Index(axis), Vec::new());
                format!("({range}).{name}(|{index}| {})", this.block(term))
            });
        }
        let mut axes = vec![axis];
        if axes[0].is_literal() {
            self.ranges += 1;
            let text = format!("(0..{}).{name}({})", axes[0].name(), self.closure(&axes, term));
            self.ranges -= 1;
            return text;
        }
        if self.random.one_in(4) {
            axes.push(self.named_axis());
        }
        format!("{name}({})", self.closure(&axes, term))
    }

    fn best_position(&mut self, axis: &Axis) -> String {
        let name = self.random.pick(&["argmax", "argmin"]);
        let ranges = std::mem::replace(&mut self.ranges, 1);
        let key = self.closure(std::slice::from_ref(axis), Self::float);
        self.ranges = ranges;
        let range =
            if axis.is_literal() { format!("(0..{}).", axis.name()) } else { String::new() };
        format!("{range}{name}({key})")
    }

    fn indices_on(&self, axis: &Axis) -> Vec<String> {
        let is_index =
            |it: &&Variable| it.shape.is_empty() && it.element == Element::Index(axis.clone());
        self.locals.iter().filter(is_index).map(|it| it.name.clone()).collect()
    }

    /// A position on `axis`, which is seldom outside it.
    pub(super) fn index(&mut self, axis: &Axis) -> String {
        let (size, indices) = (axis.name(), self.indices_on(axis));
        let own = if self.random.one_in(2) {
            indices.last().cloned()
        } else {
            self.random.pick_from(indices)
        };
        if let Some(index) = own.clone().filter(|_| !self.random.one_in(6)) {
            return index;
        }
        let order = Element::Index(axis.clone());
        let has_order = self.locals.iter().any(|it| it.element == order && !it.shape.is_empty());
        match (self.choose(12), own, self.spend()) {
            (0..=5, _, true) if has_order => self.read(&order),
            (0, Some(index), _) => format!("{size} - 1 - {index}"),
            (1, Some(index), _) => format!("({index} + 1) % {size}"),
            (2, Some(index), _) => format!("{index} / 2"),
            (3, Some(index), _) => format!("wrap({index} - 1, {size})"),
            (4 | 5, _, true) if self.loops < 4 => self.best_position(axis),
            (6, _, true) => self.read(&Element::Int),
            (7, _, true) => format!("wrap({}, {size})", self.int()),
            (8, _, true) => format!("{}.clamp(0, ({size} as i64 - 1).max(0))", self.int()),
            (_, _, true) => format!("{}.rem_euclid({size})", self.int()),
            (0..=5, ..) => "0".to_owned(),
            _ => format!("{size} - 1"),
        }
    }

    /// A variable to read, mostly one that the indices in scope reach.
    fn readable(&mut self, element: &Element, least_rank: usize) -> Variable {
        let all = self.inputs.iter().chain(&self.locals);
        let all: Vec<_> = all
            .filter(|it| it.element == *element && it.shape.len() >= least_rank)
            .cloned()
            .collect();
        let is_reached =
            |it: &&Variable| it.shape.iter().all(|axis| !self.indices_on(axis).is_empty());
        let reached: Vec<_> = all.iter().filter(is_reached).cloned().collect();
        let has_room = self.params.len() < MOST_INPUTS && !matches!(element, Element::Index(_));
        let known = match self.random.below(8) {
            0 | 1 if has_room => None,
            2 => self.random.pick_from(all),
            3 | 4 if !reached.is_empty() => reached.last().cloned(),
            _ if has_room || !reached.is_empty() => self.random.pick_from(reached),
            _ => self.random.pick_from(all),
        };
        known.unwrap_or_else(|| {
            let mut shape = self.input_shape();
            shape.resize(shape.len().max(least_rank), Axis::Given("N"));
            self.new_input(element.clone(), shape)
        })
    }

    fn indexed(&mut self, name: &str, shape: &[Axis]) -> String {
        let index: Vec<_> = shape.iter().map(|axis| self.index(axis)).collect();
        if index.is_empty() { name.to_owned() } else { format!("{name}[[{}]]", index.join(", ")) }
    }

    fn read(&mut self, element: &Element) -> String {
        let Variable { name, shape, .. } = self.readable(element, 0);
        self.indexed(&name, &shape)
    }

    /// A read that may fall outside, behind `get` or a test.
    fn guarded_read(&mut self) -> String {
        let Variable { name, shape, .. } = self.readable(&Element::Float, 1);
        let mut index: Vec<_> = shape.iter().map(|axis| self.index(axis)).collect();
        let at = self.random.below(shape.len());
        let (position, size) =
            (format!("({}) as i64 + {} - 1", index[at], self.int()), shape[at].name());
        index[at] = self.fresh("at");
        let (at, index, other) = (&index[at], index.join(", "), self.float());
        let is_list = self.params.iter().any(|param| param.starts_with(&format!("{name}: &[")));
        if self.random.one_in(2) && !is_list {
            format!("({{ let {at} = {position}; {name}.get([{index}]).unwrap_or({other}) }})")
        } else {
            format!(
                "({{ let {at} = {position}; if {at} >= 0 && {at} < {size} {{ {name}[[{index}]] }} else {{ {other} }} }})"
            )
        }
    }

    /// A float that depends on a group's members.
    fn coordinates(&mut self) -> String {
        let group = Axis::Group("G");
        let Some(index) = self.indices_on(&group).into_iter().rfind(|it| it.starts_with('i'))
        else {
            return self.float();
        };
        let mirrored = format!("G::at(|r| G::SIZES[r] - 1 - {index}.coords()[r])");
        self.scope(|this| {
            let name = this.declare("j", Element::Index(group), Vec::new());
            format!("({{ let {name} = {mirrored}; {} }})", this.float())
        })
    }

    fn optional(&mut self) -> String {
        let (name, shape) = (self.fresh("o"), self.input_shape());
        shape.iter().filter(|axis| !axis.is_literal()).for_each(|axis| self.require_given(axis));
        self.params.push(format!("{name}: Option<{}>", spell(&Element::Float, &shape)));
        let present = self.scope(|this| {
            let own = this.indexed(&name, &shape);
            this.locals.push(Variable { name: name.clone(), element: Element::Float, shape });
            format!("{own} * {}", this.float())
        });
        format!("(if let Some({name}) = {name} {{ {present} }} else {{ {} }})", self.float())
    }

    /// A sum over the items of a list that differ in length.
    fn ragged_read(&mut self) -> String {
        let (list, rows) = (self.scalar_param("xs: &[Tensor<T, Each<H>, N>; L]"), Axis::Given("N"));
        self.given.push(rows.clone());
        let [item, position] = ["l", "h"].map(|stem| self.fresh(stem));
        self.scope(|this| {
            (this.loops, this.ranges) = (this.loops + 2, this.ranges + 1);
            let (index, factor) = (this.index(&rows), this.float());
            let term = format!("{list}[{item}][[{position}, {index}]].sin() * {factor}");
            format!("sum(|{item}: L| (0..H[{item}]).sum(|{position}| {term}))")
        })
    }
}

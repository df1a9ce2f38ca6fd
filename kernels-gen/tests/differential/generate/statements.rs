//! Statements, which put names and axes in scope.

use super::{Axis, Element, Generator};

impl Generator {
    pub(super) fn statement(&mut self) -> String {
        let float = Element::Float;
        match self.choose(16) {
            0..=3 => {
                let (element, shape) = (self.element(), self.shape(1));
                let value = self.tensor(&element, &shape);
                format!("let {} = {value};", self.declare("t", element, shape))
            }
            4 => {
                let axis = self.named_axis();
                let pair =
                    self.closure(std::slice::from_ref(&axis), |this| this.fill(&["(#f, #f)"]));
                let [a, b] = [(); 2].map(|()| self.declare("t", float.clone(), vec![axis.clone()]));
                format!("let ({a}, {b}) = tensor({pair});")
            }
            5 => {
                let sums = self.reduction(&["sum"], |this| this.fill(&["(#f, #f)"]));
                let [a, b] = [(); 2].map(|()| self.declare("v", float.clone(), Vec::new()));
                format!("let ({a}, {b}) = {sums};")
            }
            6 if self.ranges == 0 => {
                let axis = self.named_axis();
                let name = self.random.pick(&["argsort", "argsort_desc"]);
                let key = self.closure(std::slice::from_ref(&axis), Self::float);
                format!(
                    "let {} = {name}({key});",
                    self.declare("t", Element::Index(axis.clone()), vec![axis])
                )
            }
            7 => {
                let axis = self.axis();
                let index = self.index(&axis);
                format!("let {} = {index};", self.declare("j", Element::Index(axis), Vec::new()))
            }
            8 => self.assignment(),
            10 | 11 if self.loops < 3 => self.sequential_loop(),
            9 if self.random.one_in(2) => self.fill(&["require!(#t || #t || #t, \"refused\");"]),
            _ => {
                let element = self.element();
                let value = self.scalar(&element);
                format!("let {} = {value};", self.declare("v", element, Vec::new()))
            }
        }
    }

    /// A variable that a branch or a short loop changes.
    fn assignment(&mut self) -> String {
        let shape = if self.random.one_in(2) { self.shape(1) } else { Vec::new() };
        let first = self.tensor(&Element::Float, &shape);
        let name = self.declare("m", Element::Float, shape.clone());
        let head =
            if self.random.one_in(2) { self.fill(&["if #t"]) } else { "for _ in 0..2".to_owned() };
        format!(
            "let mut {name} = {first}; {head} {{ {name} = {}; }}",
            self.tensor(&Element::Float, &shape)
        )
    }

    /// A statement of the top level that defines an axis.
    pub(super) fn new_axis(&mut self) -> String {
        let name = self.fresh("P");
        let mut axis = Axis::Computed(name.clone());
        let given = self
            .axes
            .iter()
            .filter_map(|it| if let Axis::Given(it) = it { Some(*it) } else { None });
        let given: Vec<_> = given.collect();
        let [a, b] = [(); 2].map(|()| self.random.pick(&given));
        let text = match self.choose(8) {
            0 | 1 => {
                let source = self.named_axis();
                let test = self.closure(std::slice::from_ref(&source), Self::test);
                let kept = self.declare("t", Element::Index(source), vec![axis.clone()]);
                format!("let {kept}: Tensor<i64, {name}> = filter({test});")
            }
            2 => {
                let (count, order) =
                    (self.scalar_param("k: usize"), self.random.pick(&["top_k", "bottom_k"]));
                let key = self.closure(&[Axis::Given(a)], Self::float);
                let kept = self.declare("t", Element::Index(Axis::Given(a)), vec![axis.clone()]);
                format!("dim!({name} = {count}.min({a})); let {kept} = {order}::<{name}>({key});")
            }
            3 => {
                let list = self.scalar_param("xs: &[Tensor<T, Each<H>, N>; L]");
                self.given.push(Axis::Given("N"));
                let joined =
                    self.declare("t", Element::Float, vec![axis.clone(), Axis::Given("N")]);
                format!("let {joined} = op::join::<{name}>(|l: L| {list}[l]);")
            }
            choice @ (4 | 5) => {
                axis = Axis::Joined { name: name.clone(), parts: [a, b], is_sum: choice == 4 };
                format!("dim!({name} = {a} {} {b});", if choice == 4 { '+' } else { '*' })
            }
            _ => {
                let other = self.named_axis().name();
                let formulas = ["_", "_ / 2", "(_ - 1).max(0)", "_ + 1", "2"];
                format!("dim!({name} = {});", self.random.pick(&formulas).replace('_', &other))
            }
        };
        self.axes.extend([axis.clone(), axis]);
        text
    }
}

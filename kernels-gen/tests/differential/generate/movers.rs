//! Random ops that move whole rows: shifted, strided or gathered, with groups at either end. Their
//! loops get joined and swapped, and their stores overlap.

use crate::random::Random;

/// How loops reach the axis `@`, whose name in lower case is `?`.
struct Walk {
    /// A `dim!` or a parameter that it needs.
    dims: &'static str,
    param: Option<&'static str>,
    loops: &'static [(&'static str, &'static str)],
    positions: &'static [&'static str],
}

const PLAIN: Walk = Walk { dims: "", param: None, loops: &[("?", "@")], positions: &["?"] };
const PICKS: Option<&str> = Some("picks_?: Tensor<i64, M@>");
const WALKS: &[Walk] = &[
    Walk { positions: &["?", "(? + 1).min(@ - 1)", "(? - lag).max(0)"], ..PLAIN },
    Walk { positions: &["?", "@ - 1 - ?"], ..PLAIN },
    Walk {
        dims: "dim!(P@ = @ - lag);",
        loops: &[("?", "P@")],
        positions: &["? + lag", "? as i64"],
        ..PLAIN
    },
    Walk {
        dims: "dim!(K@ = lag + 1); dim!(P@ = @ - lag);",
        loops: &[("?", "P@"), ("tap_?", "K@")],
        positions: &["? + tap_?", "? + tap_?", "? as i64"],
        ..PLAIN
    },
    Walk {
        dims: "dim!(P@ = @ / 2);",
        loops: &[("?", "P@")],
        positions: &["2 * ?", "2 * ? + 1", "? as i64"],
        ..PLAIN
    },
    Walk {
        dims: "dim!(P@ = @ * (lag + 1));",
        loops: &[("?", "P@")],
        positions: &["? / (lag + 1)", "? % @"],
        ..PLAIN
    },
    Walk {
        param: PICKS,
        loops: &[("?", "M@")],
        positions: &["wrap(picks_?[?], @)", "picks_?[?]"],
        ..PLAIN
    },
    Walk {
        dims: "dim!(K@ = lag);",
        param: PICKS,
        loops: &[("?", "M@"), ("tap_?", "K@")],
        positions: &["(picks_?[?] + tap_?).rem_euclid(@)", "picks_?[?] + tap_?"],
    },
];

#[derive(Default)]
struct Mover {
    params: Vec<String>,
    dims: String,
    /// The axes of `x`, and the ways to write a position on each.
    shape: Vec<(String, Vec<String>)>,
    /// Each variable, and its axis as a type spells it.
    loops: Vec<(String, String)>,
}

/// An op named `mover_SEED`.
pub fn op(seed: u64) -> String {
    let (random, mut mover) = (&mut Random::new(seed), Mover::default());
    let has_tail = random.one_in(2);
    if random.one_in(6) {
        mover.add_axis(if has_tail { "A" } else { "[A]" }, &PLAIN);
    }
    for axis in &["H", "W", "C"][..random.pick(&[1, 2, 2, 3, 3])] {
        let walk = if random.one_in(3) { &PLAIN } else { &WALKS[random.below(WALKS.len())] };
        mover.add_axis(axis, walk);
    }
    if has_tail {
        mover.add_axis("[B]", &PLAIN);
    }
    let term = mover.term(random);
    for _ in 0..random.below(3) {
        let moved = mover.loops.remove(random.below(mover.loops.len()));
        mover.loops.insert(random.below(mover.loops.len() + 1), moved);
    }
    let (output, body) = mover.body(&term, random);
    let (input, params) = (mover.tensor_type(), mover.params.concat());
    format!(
        "#[op]\nfn mover_{seed}<T: Float>(x: {input}, {params}lag: usize) -> {output} {{\n{}\n{body}\n}}\n",
        mover.dims
    )
}

impl Mover {
    fn add_axis(&mut self, axis: &str, walk: &Walk) {
        let variable = axis.trim_matches(['[', ']']).to_lowercase();
        let fill = |text: &str| text.replace('@', axis).replace('?', &variable);
        self.dims += &fill(walk.dims);
        self.params.extend(walk.param.map(|param| fill(param) + ", "));
        self.loops.extend(walk.loops.iter().map(|(name, over)| (fill(name), fill(over))));
        self.shape.push((axis.to_owned(), walk.positions.iter().map(|it| fill(it)).collect()));
    }

    fn tensor_type(&self) -> String {
        tensor_type(self.shape.iter().map(|(axis, _)| axis))
    }

    fn index(&self, random: &mut Random) -> String {
        let positions: Vec<_> = self.shape.iter().map(|(_, ways)| random.pick(ways)).collect();
        format!("[{}]", positions.join(", "))
    }

    fn term(&mut self, random: &mut Random) -> String {
        let mut term = format!("x[{}]", self.index(random));
        for _ in 0..random.pick(&[0, 0, 1, 1, 2]) {
            term = format!("({term} {} x[{}])", random.pick(&["*", "+"]), self.index(random));
        }
        if random.one_in(6) {
            self.params.push(format!("extra: Option<{}>, ", self.tensor_type()));
            let extra = format!("extra.map_or(1.0, |extra| extra[{}])", self.index(random));
            let test = format!("extra.is_some() && x[{}] > 0.0", self.index(random));
            term = match random.one_in(2) {
                true => format!("({term} * {extra})"),
                false => format!("(if {test} {{ {extra} }} else {{ {term} }})"),
            };
        }
        if random.one_in(5) {
            self.params.push("gain: Tensor<T, Z>, ".to_owned());
            self.loops.insert(random.below(self.loops.len() + 1), ("z".into(), "Z".into()));
            term = format!("({term} * gain[z])");
        }
        term + random.pick(&["", ".tanh()"])
    }

    /// The result's type, and its value.
    fn body(&self, term: &str, random: &mut Random) -> (String, String) {
        let over = |call: &str, loops: &[(String, String)], inside: &str| {
            let each = |(name, axis): &(String, String)| {
                format!("{name}: {}", axis.trim_matches(['[', ']']))
            };
            match loops.iter().map(each).collect::<Vec<_>>().join(", ").as_str() {
                "" => inside.to_owned(),
                variables => format!("{call}|{variables}| {inside})"),
            }
        };
        let type_of = |loops: &[(String, String)]| tensor_type(loops.iter().map(|(_, axis)| axis));
        let cut = random.below(2 * self.loops.len()).min(self.loops.len());
        let (kept, folded) = self.loops.split_at(cut);
        match random.below(6) {
            0 => {
                let verb = random.pick(&["scatter_add", "scatter_add", "scatter_max", "scatter"]);
                let update = format!("({}, {term})", self.index(random));
                (self.tensor_type(), over(&format!("{verb}(x, "), &self.loops, &update))
            }
            1 if !folded.is_empty() => {
                let row = over("tensor(", folded, &format!("{term} * total.sin()"));
                let row = format!("{{ let total = {}; {row} }}", over("sum(", folded, term));
                (type_of(&self.loops), over("tensor(", kept, &row))
            }
            _ => {
                let total = over(random.pick(&["sum(", "sum(", "sum(", "max("]), folded, term);
                (type_of(kept), over("tensor(", kept, &total))
            }
        }
    }
}

fn tensor_type<'a>(axes: impl Iterator<Item = &'a String>) -> String {
    format!("Tensor<T{}>", axes.map(|axis| format!(", {axis}")).collect::<String>())
}

//! Random ops that read windows or computed positions, which the general generator seldom writes.

use crate::random::Random;

/// A position on the axis `SIZE`, from the output's position `at` and the window's `tap`. Those of
/// the first list may fall outside.
const LOOSE: &[&str] = &[
    "at * stride + tap - 1",
    "at + tap * stride - k / 2",
    "SIZE - 1 - at + tap",
    "(place(at as i64) * SIZE as T).floor() as i64 + tap",
];
const KEPT: &[&str] = &[
    "(at + tap - 1).clamp(0, SIZE - 1)",
    "{ let i = at + tap - 1; (if i < 0 { -i } else { i }).min(SIZE - 1) }",
    "((at + tap) / 2).min(SIZE - 1)",
    "wrap(picks[(at + tap) % K], SIZE) as i64",
    "at + tap",
];
/// Ranges that are positions themselves.
const CLIPPED: &[&str] = &[
    "(at * stride - 1).max(0)..(at * stride + k).min(SIZE)",
    "(at - 2).max(0)..(at + 2).min(SIZE)",
    "at * SIZE / (SIZE + 1)..at + 1",
    "picks[at % K].max(0).min(at as i64)..at + 1",
];

/// An op named `sampler_SEED`.
pub fn op(seed: u64) -> String {
    let random = &mut Random::new(seed);
    let (is_list, is_plane, has_batch) = (random.one_in(6), random.one_in(3), random.one_in(3));
    let space: &[_] = if is_plane { &["H", "W"] } else { &["W"] };
    let mut axes: Vec<_> =
        has_batch.then_some("N").into_iter().chain(space.iter().copied()).collect();
    let mut outputs = axes.clone();
    for axes in [&mut axes, &mut outputs] {
        let at =
            if random.one_in(3) { random.below(axes.len() + 1) } else { usize::from(has_batch) };
        axes.insert(at, "C");
    }
    let size =
        |axis: &str| if is_list && axis == "W" { "E[l]".to_owned() } else { axis.to_owned() };

    let (mut positions, mut folds, mut is_loose) = (Vec::new(), Vec::new(), false);
    for &axis in space {
        let (at, tap) = (axis.to_lowercase(), format!("tap_{}", axis.to_lowercase()));
        let fill = |text: &str| {
            let text = text.replace("tap", &tap).replace("SIZE", &size(axis));
            text.replace("at ", &format!("{at} "))
        };
        let fold = random.pick(&["sum", "sum", "sum", "max"]);
        let (range, position) = match random.below(5) {
            0 | 1 => (fill(random.pick(CLIPPED)), tap.clone()),
            choice => {
                is_loose |= choice < 4;
                let range = random.pick(&["0..k + 1", "0..2", "0..1", "-1..k"]).to_owned();
                (range, fill(random.pick(if choice < 4 { LOOSE } else { KEPT })))
            }
        };
        positions.push((axis, position));
        folds.push(format!("({range}).{fold}(|{tap}| "));
    }
    let batch = random.pick(&["n", "n", "picks[n % K].rem_euclid(N)"]);
    let position = |&axis: &&str| match (axis, positions.iter().find(|it| it.0 == axis)) {
        (_, Some((_, position))) => position.clone(),
        ("N", _) => batch.to_owned(),
        _ => "c".to_owned(),
    };
    let index = axes.iter().map(position).collect::<Vec<_>>().join(", ");
    let image = if is_list { "x[l]" } else { "x" };
    let read = if is_loose {
        format!("{image}.get([{index}]).unwrap_or(-0.5)")
    } else {
        format!("{image}[[{index}]]")
    };
    let term = random.pick(&[
        "#",
        "#",
        "# * (place(w + tap_w) * 3.0).sin().exp()",
        "(# * gain[c]).tanh()",
        "if place(w as i64).sin() > 0.0 { # * place(w + 1) } else { gain[c] }",
        "if let Some(bias) = bias { # * bias[c] } else { # }",
    ]);
    let mut value = folds.concat() + &term.replace('#', &read) + &")".repeat(folds.len());
    value = random
        .pick(&[
            "#",
            "#",
            "# + gain[c]",
            "if flag { # } else { gain[c] }",
            "if picks[w % K] > 0 { # } else { 0.0 }",
        ])
        .replace('#', &value);
    if is_list {
        value = format!("{{ let l = picks[w % K].rem_euclid(L); {value} }}");
    }

    let closure = |axes: &[&str]| {
        let params: Vec<_> =
            axes.iter().map(|axis| format!("{}: {axis}", axis.to_lowercase())).collect();
        format!("tensor(|{}| ", params.join(", "))
    };
    let body = match outputs.split_at(1) {
        (first, rest) if random.one_in(4) => format!(
            "{}{{ let total = sum(|i: K| place(i + {})); {}{value} * total) }})",
            closure(first),
            first[0].to_lowercase(),
            closure(rest)
        ),
        _ => format!("{}{value})", closure(&outputs)),
    };
    let x = match axes.join(", ") {
        axes if is_list => {
            format!("x: &[Tensor<T, {}>; L], width: Tensor<bool, W>", axes.replace('W', "Each<E>"))
        }
        axes => format!("x: Tensor<T, {axes}>"),
    };
    format!(
        "#[op]\nfn sampler_{seed}<T: Float>({x}, places: Tensor<T, K>, picks: Tensor<i64, K>, \
         gain: Tensor<T, C>, bias: Option<Tensor<T, C>>, stride: usize, k: usize, flag: bool) \
         -> Tensor<T, {}> {{\nlet place = |i: i64| places[i.rem_euclid(K)];\n{body}\n}}\n",
        outputs.join(", ")
    )
}

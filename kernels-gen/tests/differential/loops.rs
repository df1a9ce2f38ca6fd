// Ops with sequential loops.

#[op]
fn moving_average(x: Tensor<f32, B, S>, rate: Tensor<f32>) -> Tensor<f32, B, S> {
    tensor(|b: B| scan(0.0, |mean, s: S| mean + rate[[]].sigmoid() * (x[[b, s]] - mean)))
}

#[op]
fn gated_channels(
    gate: Tensor<f32, B, S, C>,
    x: Tensor<f32, B, S, C>,
    start: Tensor<f32, C>,
) -> Tensor<f32, B, S, C> {
    tensor(|b: B| {
        scan(start, |h, s: S| tensor(|c: C| gate[[b, s, c]].tanh() * h[c] + x[[b, s, c]]))
    })
}

#[op]
fn recurrent_layer(
    x: Tensor<f32, B, S, H>,
    weight: Tensor<f32, H, H>,
) -> (Tensor<f32, B, S, H>, Tensor<f32, B, S>) {
    tensor(|b: B| {
        scan((tensor(|_: H| 0.0), 1.0), |(h, gain), s: S| {
            let next = tensor(|i: H| {
                (mean(|j: H| weight[[i, j]].tanh() * h[j]) * gain + x[[b, s, i]]).tanh()
            });
            (next, gain * 0.25 + 0.5 * sum(|i: H| h[i] / H as f32))
        })
    })
}

#[op]
fn march_rays(density: Tensor<f32, R, S>, colour: Tensor<f32, R, S, 3>) -> Tensor<f32, R, 3> {
    tensor(|r: R| {
        let (mut light, mut pixel) = (1.0, [0.0; 3]);
        for s in 0..S {
            let alpha = density[[r, s]].sigmoid();
            if alpha < 0.3 {
                continue;
            }
            pixel = (0..3).map(|c| pixel[c] + light * alpha * colour[[r, s, c]]);
            light *= 1.0 - alpha;
            if light < 0.1 {
                break;
            }
        }
        pixel
    })
}

#[op]
fn ragged_returns(
    reward: Tensor<f32, B, S>,
    length: Tensor<i64, B>,
    discount: Tensor<f32>,
) -> Tensor<f32, B, S> {
    tensor(|b: B| {
        let (mut returns, mut total) = (tensor(|_: S| 0.0), 0.0);
        for s in (0..length[b].min(S)).rev() {
            total = reward[[b, s]] + discount[[]].tanh() * total;
            returns[s] = total;
        }
        returns
    })
}

#[op]
fn iterate_by_data(x: Tensor<f32, N>, steps: Tensor<i64, N>) -> Tensor<f32, N> {
    tensor(|n: N| {
        let mut y = x[n];
        for step in 0..steps[n].abs() % 4 * 150 {
            y += 0.01 * (x[n] - y).cos();
            if step > 280 && y > 1.0 {
                break;
            }
        }
        y
    })
}

#[op]
fn diffuse_by_data(x: Tensor<f32, N>, steps: Tensor<i64>) -> Tensor<f32, N> {
    let mut heat = x;
    for _ in 0..steps[[]].abs() % 3 * 20 {
        heat = tensor(|n: N| 0.9 * heat[n] + 0.1 * heat.get(n + 1).unwrap_or(0.0).sin());
    }
    heat
}

#[op]
fn sinkhorn(cost: Tensor<f32, N, M>, rounds: usize) -> Tensor<f32, N, M> {
    let kernel = tensor(|n: N, m: M| cost[[n, m]].sigmoid());
    let (mut u, mut v) = (tensor(|_: N| 1.0), tensor(|_: M| 1.0));
    for _ in 0..rounds {
        u = tensor(|n: N| 1.0 / (0.1 + sum(|m: M| kernel[[n, m]] * v[m])));
        v = tensor(|m: M| 1.0 / (0.1 + sum(|n: N| kernel[[n, m]] * u[n])));
    }
    tensor(|n: N, m: M| u[n] * kernel[[n, m]] * v[m])
}

#[op]
fn soft_warping(cost: Tensor<f32, B, N, M>) -> Tensor<f32, B> {
    dim!(P = N + 1);
    dim!(Q = M + 1);
    tensor(|b: B| {
        let mut table = tensor(|p: P, q: Q| (p + q) as f32);
        for i in 1..=N {
            for j in 1..=M {
                let ways = [table[[i - 1, j]], table[[i, j - 1]], table[[i - 1, j - 1]]];
                table[[i, j]] = cost[[b, i - 1, j - 1]] - (0..3).sum(|k| (-ways[k]).exp()).ln();
            }
        }
        table[[N, M]]
    })
}

#[op]
fn substitute(lower: Tensor<f32, N, N>, b: Tensor<f32, N>) -> Tensor<f32, N> {
    let mut x = b;
    for i in 0..N {
        x[i] = (x[i] - (0..i).sum(|j| lower[[i, j]].tanh() * x[j])) / (2.0 + lower[[i, i]].sin());
    }
    x
}

#[op]
fn insertion_sort(x: Tensor<f32, B, N>) -> Tensor<f32, B, N> {
    tensor(|b: B| {
        let mut row = x[b];
        for i in 1..N {
            for j in (1..=i).rev() {
                if row[j - 1] <= row[j] {
                    break;
                }
                (row[j - 1], row[j]) = (row[j], row[j - 1]);
            }
        }
        row
    })
}

#[op]
fn relax_segments(x: Tensor<f32, N>, ends: Tensor<i64, S>) -> Tensor<f32, N> {
    let mut y = x;
    for s in 0..S {
        let before = y;
        for n in 1..ends[s].abs() % (N + 1) {
            y[n] = 0.5 * y[n] + 0.3 * y[n - 1].sin() * before[0].cos();
        }
    }
    y
}

#[op]
fn clip_polygon(corners: Tensor<f32, N, 3, 2>, limit: Tensor<f32, N, 2>) -> Tensor<f32, N> {
    tensor(|n: N| {
        let (mut polygon, mut count) = ((0..8).map(|i| corners[[n, i % 3, 0..2]]), 3);
        for side in 0..2 {
            let (mut clipped, mut kept) = ([[0.0; 2]; 8], 0);
            for i in 0..count {
                let (p, q) = (polygon[i], polygon[(i + 1) % count]);
                let (dp, dq) = (limit[[n, side]] - p[side], limit[[n, side]] - q[side]);
                if dp >= 0.0 {
                    clipped[kept] = p;
                    kept += 1;
                }
                if (dp >= 0.0) != (dq >= 0.0) {
                    clipped[kept] = (0..2).map(|c| p[c] + dp / (dp - dq) * (q[c] - p[c]));
                    kept += 1;
                }
            }
            (polygon, count) = (clipped, kept);
        }
        (0..count).sum(|i| {
            let (p, q) = (polygon[i], polygon[(i + 1) % count]);
            p[0] * q[1] - q[0] * p[1]
        })
    })
}

#[op]
fn scale_by_search(x: Tensor<f32, B, N>) -> Tensor<f32, B, N> {
    tensor(|b: B| {
        let (mut size, mut halvings) = (sum(|n: N| x[[b, n]].abs()), 0);
        while size > 1.0 && halvings < 40 {
            (size, halvings) = (size * 0.5, halvings + 1);
        }
        tensor(|n: N| x[[b, n]] / (1 + halvings) as f32)
    })
}

#[op]
fn search_in_each_step(x: Tensor<f32, N>) -> Tensor<f32> {
    let (mut total, mut rest) = (0.0, 0.0);
    for n in 0..N {
        rest += x[n].sin();
        loop {
            if !(rest > 0.4) {
                break;
            }
            rest -= 0.37;
        }
        total = if rest > 0.0 { total.cos() * x[n] } else { total + x[n] };
    }
    total
}

#[op]
fn first_rise(x: Tensor<f32, B, N>) -> Tensor<f32, B> {
    tensor(|b: B| {
        let mut found = None;
        for n in (1..N).step_by(2) {
            let rise = if x[[b, n]] > x[[b, n - 1]] { x[[b, n]] - x[[b, n - 1]] } else { continue };
            found = Some(rise.sqrt());
            break;
        }
        found.unwrap_or(0.0)
    })
}

#[op]
fn suppress(x: Tensor<f32, N, 2>) -> Tensor<i64, K> {
    let order = argsort_desc(|n: N| x[[n, 0]]);
    let sorted = tensor(|n: N| x[order[n]]);
    let mut alive = tensor(|_: N| true);
    for i in 0..N {
        if alive[i] {
            alive = tensor(|j: N| {
                alive[j] && !(j > i && (sorted[[i, 1]] - sorted[[j, 1]]).abs() < 0.4)
            });
        }
    }
    let kept: Tensor<i64, K> = filter(|n: N| alive[n]);
    tensor(|k: K| order[kept[k]])
}

#[op]
fn primitives_in_steps(x: Tensor<f32, S, N>, index: Tensor<i64, N>) -> Tensor<f32, S, N> {
    scan(tensor(|_: N| 0.5), |h, s: S| {
        let order = argsort_desc(|n: N| h[n] + x[[s, n]]);
        let sums = cumsum(|n: N| h[order[n]].sin() * x[[s, n]]);
        scatter(sums, |n: N| ([index[n].rem_euclid(N)], h[n].cos()))
    })
}

#[op]
fn swap_and_rotate(a: Tensor<f32, N>, b: Tensor<f32, N>, rounds: usize) -> Tensor<f32, N> {
    let (mut a, mut b) = (a, b);
    for round in 0..rounds {
        (a, b) = (b, a);
        a = tensor(|n: N| a[(n + 1) % N] * b[n].cos());
        if round % 2 == 1 && N > 0 {
            b[0] = max(|n: N| a[n]);
        }
    }
    tensor(|n: N| a[n] - b[n])
}

#[op]
fn write_outside_a_loop(x: Tensor<f32, N, M>, row: Tensor<f32, M>, at: i64) -> Tensor<f32, N, M> {
    let mut y = x;
    if at > 0 && at < N && M > 0 {
        y[at] = row;
        y[[at - 1, 0]] *= y[[at, M - 1]];
    }
    y
}

#[op]
fn histogram(x: Tensor<f32, B, N>) -> Tensor<f32, B, 12> {
    tensor(|b: B| {
        let mut bins = [0.0; 12];
        for n in 0..N {
            let bin = ((x[[b, n]] * 3.1 + 6.05) as i64).clamp(0, 11);
            bins[bin] = bins[bin].sin() + x[[b, n]];
        }
        bins
    })
}

#[op]
fn newton_root(x: Tensor<f32, [G]>) -> Tensor<f32, [G]> {
    tensor(|g: G| {
        let mut root = 1.0;
        for _ in 0..1000 {
            let next = 0.5 * (root + (1.5 + x[g].sin()) / root);
            if (next - root).abs() < 0.003 {
                break;
            }
            root = next;
        }
        root
    })
}

#[op]
fn state_of_one_gradient(
    x: Tensor<f32, S>,
    start: Tensor<f32, N>,
) -> (Tensor<f32, S>, Tensor<f32, S, N>) {
    (tensor(|s: S| x[s].sin()), scan(start, |state, _: S| state))
}

#[op]
fn sorted_in_each_step(x: Tensor<f32, N>, gain: Tensor<f32, S>) -> Tensor<f32, S, N> {
    let order = argsort(|n: N| x[n]);
    scan(tensor(|_: N| 0.0), |h, s: S| tensor(|n: N| (h[n] + x[order[n]] * gain[s]).sin()))
}

#[op]
fn solve_kepler(
    anomaly: Tensor<f32, N>,
    shape: Tensor<f32, N>,
    most: Tensor<i64, N>,
) -> Tensor<f32, N> {
    tensor(|n: N| {
        let (mut angle, eccentricity) = (anomaly[n], 0.5 * shape[n].tanh());
        for _ in 0..most[n].abs().min(12) {
            let step = angle - eccentricity * angle.sin() - anomaly[n];
            angle -= step / (1.0 - eccentricity * angle.cos());
            if step.abs() < 0.002 {
                break;
            }
        }
        angle
    })
}

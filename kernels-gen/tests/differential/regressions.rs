// The smallest ops that showed faults of the compiler.

/// The sum is stored under a condition on data, and must be loaded under it too.
#[op]
fn sum_in_a_data_branch(flags: Tensor<bool, N>, x: Tensor<f32, N>) -> Tensor<f32, N> {
    let value = if flags[0] { 0.5 } else { x[0] };
    tensor(|_: N| value)
}

/// The only copy of `joined` goes to a buffer that each row allocates.
#[op]
fn copy_into_rows(xs: &[Tensor<f32, Each<H>, N>; L]) -> Tensor<f32, P, N> {
    let joined = op::join::<P>(|l: L| xs[l]);
    tensor(|p: P| cumsum(|n: N| joined[[p, n]]))
}

#[op]
fn halve_backward(x: Tensor<f32, D>, y: Tensor<f32, D>, dy: Tensor<f32, D>) -> Tensor<f32, D> {
    cumsum(|d: D| dy[d] * x[d] + dy[d] * y[d])
}

#[op(backward = halve_backward)]
fn halve(x: Tensor<f32, D>) -> Tensor<f32, D> {
    tensor(|d: D| x[d] * 0.5)
}

/// A custom backward follows its row when a running sum is taken out of the loop around it.
#[op]
fn custom_backward_between_sums(x: Tensor<f32, N, D>) -> Tensor<f32, N, D> {
    tensor(|n: N| {
        let halved = halve(cumsum(|d: D| x[[n, d]]));
        cumsum(|d: D| halved[d])
    })
}

/// It also follows a row that is fused into its reader.
#[op]
fn custom_backward_in_a_fused_row(x: Tensor<f32, N, D>) -> Tensor<f32, N> {
    let totals = tensor(|n: N| {
        let halved = halve(x[n]);
        sum(|d: D| halved[d])
    });
    tensor(|n: N| totals[n].sin())
}

/// A `top_k` that is not reached does not refuse the call.
#[op]
fn guarded_top_k(x: Tensor<f32, N>, k: usize) -> Tensor<f32> {
    dim!(K = 2 * k);
    if K <= N {
        let order = top_k::<K>(|n: N| x[n]);
        sum(|k: K| x[order[k]])
    } else {
        sum(|n: N| x[n])
    }
}

/// A list gives its length to an axis that an optional input has too.
#[op]
fn optional_beside_a_list(
    xs: &[Tensor<f32, N>; L],
    scale: Option<Tensor<f32, L>>,
) -> Tensor<f32, L> {
    tensor(|l: L| sum(|n: N| xs[l][n]) * if let Some(scale) = scale { scale[l] } else { 1.0 })
}

/// What the branch passes over is NaN, and gives no gradient.
#[op]
fn unused_logarithm(x: Tensor<f32, N>, w: Tensor<f32, N>) -> Tensor<f32, N> {
    let all = tensor(|n: N| (x[n].ln() * w[n]).tanh());
    tensor(|n: N| if x[n] > 0.0 { all[n] } else { 0.0 })
}

/// Nor does what a filter leaves out.
#[op]
fn unselected_root(x: Tensor<f32, N>, w: Tensor<f32, N>) -> Tensor<f32, K> {
    let all = tensor(|n: N| x[n].sqrt() * w[n]);
    let kept: Tensor<i64, K> = filter(|n: N| x[n] > 0.0);
    tensor(|k: K| all[kept[k]])
}

/// A position in a broadcast input is the kernel's to find, also where the host knows the index.
#[op]
fn first_of_a_broadcast(a: Tensor<f32, Broadcast<[G]>>, b: Tensor<f32, [G]>) -> Tensor<f32, [G]> {
    tensor(|g: G| b[g] * a[0] + a[G - 1])
}

/// The factor that is not finite has no gradient itself.
#[op]
fn unused_constant(x: Tensor<f32, N>, #[no_grad] target: Tensor<f32, N>) -> Tensor<f32, N> {
    tensor(|n: N| {
        let term = target[n].ln() * x[n];
        if target[n] > 0.0 { term } else { 0.0 }
    })
}

/// The products come out the same in the pass that finds the greatest and the one that finds who.
#[op]
fn greatest_of_products(x: Tensor<f32, N, D>, index: Tensor<i64, M>) -> Tensor<f32, N> {
    let base = tensor(|n: N| prod(|d: D| x[[n, d]].cos()));
    scatter_max(base, |m: M| (index[m], sum(|d: D| x[[index[m], d]].sin()) * 0.3))
}

/// The sum of the partial sums is added whichever arm ran.
#[op]
fn scatter_in_a_data_branch(x: Tensor<f32, N>, flag: Tensor<bool>, on: bool) -> Tensor<f32, N> {
    if flag { scatter_add(cumsum(|n: N| x[n]), |_: N| (on && N > 1).then(|| (0, 0.5))) } else { x }
}

/// What is saved in one arm only is loaded a pack at a time.
#[op]
fn saved_in_one_arm(x: Tensor<f32, N, C>, w: Tensor<f32, M>) -> Tensor<f32, N, C> {
    tensor(|n: N, c: C| {
        let own = x[[n, c]];
        if own > 0.0 { op::save(own.sin()) * own } else { own * w[0] }
    })
}

/// An election computed the index twice, and vector code may round `exp` differently.
#[op]
fn scatter_at_an_inexact_index<T: Float>(base: Tensor<T, N>, x: Tensor<T, M>) -> Tensor<T, N> {
    scatter(base, |m: M| {
        let at = (x[m].exp() * 2.0) as i64;
        (at < N).then(|| ([at], x[m] * x[m]))
    })
}

#[op]
fn extreme_outside_an_empty_loop(x: Tensor<f32, N>, y: Tensor<f32>) -> (Tensor<f32, K>, Tensor<f32>) {
    let kept: Tensor<i64, K> = filter(|n: N| x[n] > 0.0);
    (tensor(|_: K| min(|n: N| y[[]] + x[n]).cos()), y)
}

#[op]
fn list_in_an_empty_range(xs: &[Tensor<f32, Each<H>, N>; L]) -> Tensor<f32> {
    (0..0).sum(|h| xs[0][[h, 0]])
}

#[op]
fn scatter_onto_a_scan(x: Tensor<f32, N>, rows: Tensor<f32, M, N>) -> Tensor<f32, M, N> {
    scatter_min(scan(x, |state, _: M| tensor(|n: N| state[n].sin())), |m: M| (0, rows[m]))
}

/// The loop's backward must not run for `y` alone, which allocates none of what it reads.
#[op]
fn loop_of_an_unwanted_gradient(x: Tensor<f32, N>, y: Tensor<f32>) -> (Tensor<f32>, Tensor<f32>) {
    let mut state = 0.5;
    for _ in 0..3 {
        state = (1..N).sum(|n| x[n] * state);
    }
    (state, y * 2.0)
}

#[op]
fn prefix_sums_that_start_a_loop(x: Tensor<f32, N, C>) -> Tensor<f32, N, C> {
    let mut rows = tensor(|n: N| cumsum(|c: C| x[[n, c]]));
    for n in 1..N {
        rows[n] = rows[n - 1];
    }
    rows
}

/// Each gradient gets a kernel of its own, and either may be unwanted.
#[op]
fn scatters_into_two_small_gradients(a: Tensor<f32, N, N, M>, b: Tensor<f32, M, N, N>) -> Tensor<f32, N, M, M> {
    tensor(|_: N, _: M, _: M| {
        sum(|n: N, m: M| a.get([0, 0, 0]).unwrap_or(0.0) * b.get([m, n % 2, 0]).unwrap_or(0.0))
    })
}

/// The weight leaves the loop, and is infinite just where that is empty.
#[op]
fn weight_of_an_empty_range(x: Tensor<f32, M>, w: Tensor<f32, N>, length: Tensor<i64, N>) -> Tensor<f32, N> {
    tensor(|n: N| (0..length[n].min(M)).sum(|m| x[m] * (w[n] * (length[n] as f32).recip())))
}

/// The maximum leaves the sum, and has no winner just where that is empty.
#[op]
fn extreme_outside_an_empty_sum(x: Tensor<f32, N>) -> Tensor<f32> {
    sum(|n: N| x[n] * max(|m: N| x[m]).cos())
}

/// Likewise where fusion has taken the empty loop away.
#[op]
fn extreme_outside_a_fused_loop(x: Tensor<f32, N>, w: Tensor<f32, M>) -> Tensor<f32, M> {
    let scaled = tensor(|n: N| x[n] * max(|m: N| x[m]));
    tensor(|m: M| scaled.get([m]).unwrap_or(0.0) * w[m])
}

/// The formulas of the index and the test are too large to be shown to the passes whole.
#[op]
fn doubled_index(x: Tensor<f32, N>) -> Tensor<f32, N> {
    tensor(|n: N| {
        let (mut at, mut keeps) = (n as i64, n > 0);
        for step in [1, 2, 3, 4, 5, 6, 7, 8, 9, 10] {
            at = (at + at + step) % N;
            keeps = keeps & (keeps | (at > step));
        }
        if keeps { x[at] } else { x[n] }
    })
}

/// No step reads the state, but on CUDA a step must still wait for the threads that fill it.
#[op]
fn state_that_is_only_written(x: Tensor<f32, N>) -> Tensor<f32, N> {
    let mut state = tensor(|n: N| x[n]);
    for _ in 0..N {
        state[N - 1] = x[0];
    }
    state
}

/// The channels pick a part of `x`, but are the rows in which `scale` is copied.
#[op]
fn rows_that_threads_would_share(x: Tensor<f32, C, N, W>, scale: Tensor<f32, N, C, W>, picks: Tensor<i64, W>) -> Tensor<f32, C> {
    tensor(|c: C| sum(|n: N, w: W| scale[[n, c, w]] * (0..picks[w]).sum(|i| x[[c, n, i]])))
}

/// Only the loop over `P` vouches for the read at `P - 1`, and a side's buffer is filled outside it.
#[op]
fn side_over_an_empty_axis(a: Tensor<f32, N, M>, b: Tensor<f32, N, C>) -> Tensor<f32, M, N> {
    dim!(P = C / 3);
    tensor(|m: M, i: N| sum(|j: N, p: P| a[[j, m]] * (b[[j, p as i64]] + b[[i, P - 1]])))
}

/// No assignment writes a tensor in an `Option` in place, so the step must store it.
#[op]
fn row_in_an_option(x: Tensor<f32, N>) -> Tensor<f32, 9> where N: NonEmpty {
    let mut last = None;
    for n in 0..N {
        last = Some(([x[n].exp(); 9], n));
    }
    let row = last.map_or([0.0; 9], |(row, _)| row);
    require!(row[8] > 0.0);
    row
}

/// The message reads outside `x` just where the test holds.
#[op]
fn read_in_a_message(x: Tensor<f32, N>) -> Tensor<f32, N> where N: NonEmpty {
    tensor(|n: N| {
        require!(n == 0 || x[n] - x[n - 1] < 2.9, "{} follows {}", x[n], x[n - 1]);
        x[n]
    })
}

#[op]
fn shrink_backward(#[no_grad] x: Tensor<f32, D>, #[no_grad] y: Tensor<f32, D>, dy: Tensor<f32, D>) -> Tensor<f32, D> {
    halve(dy)
}

/// Its backward calls an op that has a backward of its own.
#[op(backward = shrink_backward)]
fn shrink(x: Tensor<f32, D>) -> Tensor<f32, D> {
    tensor(|d: D| x[d] * 0.5)
}

/// Where `T` is an integer, the cast rounds and passes no gradient.
#[op]
fn cast_through_any_number<T: Num>(x: Tensor<f32, N>, codes: Tensor<T, N>) -> Tensor<f32, N> {
    tensor(|n: N| (x[n] as T + codes[n]) as f32 * 16.0)
}

/// The size of an item that is not there must not be looked up.
#[op]
fn item_beyond_a_list(xs: &[Tensor<f32, Each<H>>; L], picks: Tensor<i64, M>) -> Tensor<f32, M> {
    tensor(|m: M| xs.get([picks[m] * 2, m as i64]).unwrap_or(0.0))
}

/// The length of this empty range wraps.
#[op]
fn range_far_below_its_start(x: Tensor<f32>, length: Tensor<i64>) -> Tensor<f32> {
    let mut value = x.sin();
    for _ in (1..length - length + i64::MIN).rev() {
        require!(false);
        value *= x;
    }
    value
}

/// An end that wraps is refused, for the steps would outnumber the slots of the backward's log.
#[op]
fn end_that_wraps(x: Tensor<f32, N>, lengths: Tensor<i64, N>) -> Tensor<f32, N> {
    tensor(|n: N| {
        let length = if lengths[n] == 2 { i64::MIN } else { lengths[n] };
        let mut value = x[n];
        for step in 0..length.min(8) - 1 {
            value = value.sin();
            if step > 8 {
                break;
            }
        }
        value
    })
}

/// A position on another axis may be beyond the list, so the lookup must stay behind its guard.
#[op]
fn size_behind_a_guard(xs: &[Tensor<f32, Each<H>>; L], w: Tensor<f32, M>) -> Tensor<f32, M> {
    tensor(|m: M| {
        let size = if m < L { H[m as i64] as f32 } else { w[m] };
        size * xs.get([m as i64, 0]).unwrap_or(1.0)
    })
}

/// Likewise for the members of a group.
#[op]
fn member_behind_a_guard(x: Tensor<f32, [G]>, w: Tensor<f32, M>) -> Tensor<f32, M> {
    tensor(|m: M| w[m] * G::SIZES.get([m as i64]).unwrap_or(1) as f32 + sum(|g: G| x[g]))
}

#[op]
fn scale_backward(#[no_grad] x: Tensor<f32, D>, #[no_grad] y: Tensor<f32, D>, dy: Tensor<f32, D>, by: f32) -> Tensor<f32, D> {
    tensor(|d: D| dy[d] * by)
}

#[op(backward = scale_backward)]
fn scaled_by(x: Tensor<f32, D>, by: f32) -> Tensor<f32, D> {
    tensor(|d: D| x[d] * by)
}

/// A custom backward gives a scalar no gradient, so that comes from the body.
#[op]
fn scalar_of_a_custom_backward(x: Tensor<f32, N>) -> Tensor<f32, N> {
    scaled_by(x, sum(|n: N| x[n]))
}

#[op]
fn every_kth(x: Tensor<f32, N>, k: usize) -> Tensor<f32, P> {
    dim!(P = N / k);
    tensor(|p: P| x[p * k])
}

/// Each step names an axis of its own `P`, and each block one of its own `K`.
#[op]
fn one_name_for_several_axes(x: Tensor<f32, N>) -> Tensor<f32> where N: NonEmpty {
    let mut total = {
        let kept: Tensor<i64, K> = filter(|n: N| n == 0);
        sum(|k: K| x[kept[k]])
    };
    let kept: Tensor<i64, K> = filter(|n: N| n < 0);
    for step in [1, 2] {
        let level: Tensor<f32, P> = every_kth(x, step);
        total += sum(|p: P| level[p].sin());
    }
    total + sum(|k: K| x[kept[k]])
}

/// Only the second evaluation of the step shows what `before` holds.
#[op]
fn chain_of_options(x: Tensor<f32, N>) -> Tensor<f32> {
    let (mut last, mut before) = (None, None);
    for n in 0..N {
        before = last;
        last = Some(x[n]);
    }
    require!(N > 1 && before.is_some());
    last.unwrap_or(1.0) * before.unwrap_or(2.0)
}

/// The type of a shift's distance is not that of its result.
#[op]
fn shifts_of_mixed_types(x: Tensor<i64, N>) -> Tensor<i64, N> where N: NonEmpty {
    require!((1 << 8u8) as f32 == 256.0);
    tensor(|n: N| ((x[n] as i32) << n) as i64)
}

#[op]
fn equal_rows(cells: Tensor<i64, N, 2>) -> Tensor<i64, N> {
    require!([1, 2] == [1, 2] && [1, 2] != [1, 3] && !((1, [0.5]) == (1, [1.5])));
    tensor(|n: N| count(|m: N| cells[m] == cells[n]))
}

#[op]
fn exits_of_a_let_and_a_chain(x: Tensor<f32, N>, bias: Option<Tensor<f32>>) -> Tensor<f32> {
    let sign = |v: i64| {
        if v < 0 { return -1; } else if v > 0 { return 1; }
        0
    };
    let (mut total, mut pairs) = (0.0, 0);
    for n in -1..=N {
        let Some((a, b)) = x.get([n - 1]).zip(x.get([n])) else { continue };
        total += a * b;
        pairs += 1;
    }
    require!(N > 2 && pairs == N - 1 && [-2, 0, 2].map(sign) == [-1, 0, 1]);
    require!(Some(1).filter(|v| v > 1).or(Some(2)).or(Some(3)).unwrap_or(4) == 2);
    let Some(bias) = bias else { return total };
    total * bias
}

#[op]
fn mean_with_memory(x: Tensor<f32, N>, memory: Option<Tensor<f32, M>>) -> Tensor<f32> {
    (sum(|n: N| x[n]) + sum(|m: M| memory.map_or(0.0, |it| it[m]))) / (N + M + 1) as f32
}

/// The axis of an absent input is empty in a callee too.
#[op]
fn axis_of_an_absent_argument(x: Tensor<f32, N>, memory: Option<Tensor<f32, M>>) -> Tensor<f32> {
    require!(mean_with_memory([1.0], None) == 0.5);
    mean_with_memory(x, memory) * mean_with_memory(x, None)
}

/// The checks that were taken out of its loops are joined, and the loops between must stay behind them.
#[op]
fn least_of_the_kept(x: Tensor<f32, N>, base: Tensor<f32, M>) -> Tensor<f32, M> where N: NonEmpty {
    let kept: Tensor<i64, K> = filter(|_: N| true);
    let again: Tensor<i64, P> = filter(|_: K| true);
    let values = tensor(|_: P| x[0]);
    scatter_min(base, |p: P| (p as i64, values[0]))
}

/// The arm reads the row's own copy of `p`, so its loop may not leave the row.
#[op]
fn row_read_in_an_arm(p: &mut Tensor<f32, N>, x: Tensor<f32, M, N>, flag: bool) -> Tensor<f32, N> {
    p = tensor(|_: N| sum(|_: M| p[0]));
    tensor(|n: N| sum(|m: M| if flag { 0.5 } else { p[n] }))
}

/// The computed side is read before the sum, also where the sum has no terms.
#[op]
fn side_of_an_empty_sum(x: Tensor<f32, N>, gain: Tensor<f32, M>, keeps: bool) -> Tensor<f32, M, M> {
    let kept: Tensor<i64, K> = filter(|_: N| keeps);
    tensor(|i: M, j: M| sum(|k: K| x.get(k + i).unwrap_or(0.0) * (gain.get(j + 1).unwrap_or(0.0) + 0.5)))
}

/// The sum for `scale[0]` stands in a branch, and reads a gradient that `rows` alone does not need.
#[op]
fn sum_of_an_unwanted_gradient(
    scale: Tensor<f32, A>,
    taps: Tensor<f32, N, D>,
    rows: Tensor<f32, N, D, A>,
) -> Tensor<f32, A, N> {
    tensor(|_: A, n: N| {
        sum(|d: D, a: A| taps.get([0, d]).unwrap_or(0.0) * scale[a] * rows[[n, 0, a]] * scale[0])
    })
}

/// The kernels repeat a check, and so run even when the gradient of `state` has no memory.
#[op]
fn check_beside_an_unwanted_gradient(
    x: Tensor<f32, D>,
    other: Tensor<f32, N>,
) -> (Tensor<f32, N>, Tensor<f32, N>) {
    let mut state = if x[0] > 0.0 { tensor(|_: N| 0.5) } else { tensor(|_: N| x[1]) };
    for _ in 0..N {
        state[0] = state[0];
    }
    (tensor(|n: N| other[n]), tensor(|_: N| state[0]))
}

/// Only the second arm stores to the gradient of `picked`, which is allocated before the branch.
#[op]
fn guard_used_by_one_arm(
    a: Tensor<f32, C>,
    b: Tensor<f32, N>,
    other: Tensor<f32, C>,
    mask: Tensor<bool, C>,
    flag: bool,
) -> Tensor<f32, N, C> {
    let picked = tensor(|c: C| if a[c] <= 0.5 { b[0] } else { a[0] });
    if flag {
        tensor(|_: N, _: C| 0.5)
    } else {
        tensor(|_: N, _: C| if mask[0] { sum(|c: C| picked[(c + 1) % C]) } else { other[0] })
    }
}

/// The branch follows `q` for its check, though its value does not.
#[op]
fn side_with_a_checked_branch(
    a: Tensor<f32, N, N>,
    b: Tensor<f32, N, N>,
    index: Tensor<i64, K>,
    flag: bool,
) -> Tensor<f32, P, K> {
    dim!(P = K + 1);
    dim!(Q = 2 * K);
    tensor(|p: P, k: K| {
        sum(|_: N, q: Q| {
            let gain = if flag { let _checked = wrap(index[q as i64 / 2], N); 0.5 } else { a[[0, 0]] };
            a.get([q as i64, p as i64]).unwrap_or(0.0)
                * b.get([q as i64, 0]).unwrap_or(0.0)
                * (k as f32 * gain + 0.5)
        })
    })
}

/// The result and the new value could each take over the memory of `p`, but not both.
#[op]
fn old_value_as_a_result(p: &mut Tensor<f32, N>) -> Tensor<f32, N> {
    let old = tensor(|n: N| p[n]);
    *p = tensor(|_: N| 0.5);
    old
}

/// The inner sum ignores its position and reads only in range, but its store must stay behind the test.
#[op]
fn private_store_behind_a_test(x: Tensor<i64, M>, k: usize) -> Tensor<i64, M> {
    dim!(N = k / 2);
    dim!(Two = 2);
    let total = |m: M| {
        let marked = scatter_max(tensor(|_: N| 1), |_: Two| ([N - 1], x[m]));
        sum(|n: N| marked[n])
    };
    tensor(|at: M| x[at] + if N > 0 { sum(|m: M| total(m)) } else { 0 })
}

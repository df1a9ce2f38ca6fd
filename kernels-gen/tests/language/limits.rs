//! An op past a limit gets one error that names it, and a hard op within the limits compiles.

use opsmith_gen::expand;

/// The expansion, on a stack of the size that rustc gives a macro.
fn expanded(source: String) -> String {
    let expand = move || expand::op(Default::default(), source.parse().unwrap()).to_string();
    std::thread::Builder::new().stack_size(8 << 20).spawn(expand).unwrap().join().unwrap()
}

fn op(body: String) -> String {
    format!("fn f(x: Tensor<i64, N>) -> Tensor<i64, N> {{ tensor(|n: N| {{ {body} }}) }}")
}

fn numbered(count: usize, text: &str) -> String {
    (0..count).map(|number| text.replace('#', &number.to_string())).collect()
}

fn nested(count: usize, text: &str) -> String {
    (0..count).fold("n".to_owned(), |inner, _| text.replace('#', &inner))
}

#[test]
fn each_limit_is_named() {
    let cases = [
        (op("let v = n;".repeat(5000)), "over 20000 tokens"),
        (op(nested(64, "(#)")), "nest over 64 deep"),
        (op(nested(600, "# + n")), "about 1000 tokens"),
        (op(nested(10, &format!("(#{})", " + n".repeat(100)))), "about 1000 tokens"),
        (op(nested(500, "|a, b| #")), "about 1000 tokens"),
        (op(nested(900, "return #")), "about 1000 tokens"),
        (op(format!("let v: {};", nested(300, "A<B, #>"))), "about 1000 tokens"),
        (op(nested(130, "#.abs()")), "nest over 128 deep"),
        (op("if n > 0 { return 0; }".repeat(130)), "nest over 128 deep"),
        (op("[n; 257]".to_owned()), "1 to 256 items"),
        (op(nested(3, "[#; 256]")), "over 200000 operations"),
        (op(format!("sum(|{}| x[n])", numbered(32, "i#: N,"))), "the limit is 32"),
        (format!("fn f(x: Tensor<f32, {}>) {{}}", numbered(9, "N#,")), "at most 8 axes"),
        (format!("fn f({}) {{}}", numbered(65, "x#: f32,")), "at most 64 parameters"),
        (format!("fn f() -> ({}) {{}}", "f32,".repeat(65)), "at most 64 results"),
        (format!("fn f<{}>() {{}}", numbered(9, "T#: Num,")), "at most 8 type parameters"),
    ];
    for (source, message) in cases {
        let text = expanded(source);
        assert!(text.contains(message), "{message}: {text:.300}");
        assert_eq!(text.matches("compile_error").count(), 1, "{message}");
    }
}

#[test]
fn hard_ops_within_the_limits_compile() {
    let bodies = [
        nested(120, "#.abs()"),
        format!("let mut v = x[n]; {} v", "if true { v = 0; }".repeat(400)),
        // As trees, these have 2^60 leaves.
        format!("let i = n as i64; {} x[i]", "let i = i + i;".repeat(60)),
        format!(
            "let t = n > 0; {} if t {{ x[n] }} else {{ 0 }}",
            numbered(60, "let t = t & (t & (n > #));")
        ),
    ];
    for body in bodies {
        assert!(!expanded(op(body.clone())).contains("compile_error"), "{body:.100}");
    }
}

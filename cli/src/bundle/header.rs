//! Prints a bundle's C header: the exported functions, and a typed wrapper for each op.

use std::collections::BTreeSet;
use std::fmt::Write;

use opsmith_bundle::__private::{
    OpRecord, ParamKindRecord, ParamRecord, PassingRecord, TypeRecord,
};

const COMMON: &str = include_str!("common.h");

/// The words of C and C++, the macros that their compilers and usual headers define, and the names
/// that every wrapper uses.
const RESERVED: &str = "alignas alignof and and_eq asm auto bitand bitor bool break case catch \
    char char8_t char16_t char32_t class co_await co_return co_yield compl concept const \
    const_cast consteval constexpr constinit continue decltype default delete do double \
    dynamic_cast else enum explicit export extern false float for friend goto if inline int long \
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public \
    register reinterpret_cast requires restrict return short signed sizeof static static_assert \
    static_cast struct switch template this thread_local throw true try typedef typeid typename \
    typeof typeof_unqual union unsigned using virtual void volatile wchar_t while xor xor_eq \
    complex errno imaginary linux noreturn unix \
    arguments environment int64_t result";

/// The names that one wrapper has declared.
#[derive(Default)]
struct Names(BTreeSet<String>);

impl Names {
    /// `name`, with as many underscores behind it as make it new.
    fn declare(&mut self, mut name: String) -> String {
        while RESERVED.split(' ').any(|word| word == name) || !self.0.insert(name.clone()) {
            name.push('_');
        }
        name
    }
}

pub fn print(bundle: &str, ops: &[OpRecord]) -> String {
    let guard = format!("OPSMITH_BUNDLE_{}_H", bundle.to_uppercase());
    let ops: String = ops.iter().map(|op| declarations(bundle, op)).collect();
    format!(
        "// The ops of the bundle `{bundle}`. `opsmith bundle` wrote this file.

{COMMON}
#ifndef {guard}
#define {guard}
#ifdef __cplusplus
extern \"C\" {{
#endif

const OpsmithError *opsmith_last_error_of_{bundle}(void);

// Why this thread's last call to this bundle failed, until the next one does.
static inline const OpsmithError *{bundle}_last_error(void) {{
  return opsmith_last_error_of_{bundle}();
}}
{ops}
#ifdef __cplusplus
}}
#endif
#endif
"
    )
}

fn declarations(bundle: &str, op: &OpRecord) -> String {
    let (name, mut text) = (&op.name, String::from("\n"));
    for line in op.docs.lines().take_while(|line| !line.is_empty()).chain([op.signature.as_str()]) {
        // A backslash would carry the comment on to the next line.
        let _ = writeln!(text, "// {}", line.trim_end_matches(['\\', ' ']));
    }
    let suffixes = ["", "__infer", "__forward", "__backward"];
    for suffix in &suffixes[..if op.backward { 4 } else { 2 }] {
        let _ = writeln!(text, "OpsmithFunction __tvm_ffi_{name}{suffix};");
    }
    let (mut params, mut setup, mut values) = (String::new(), String::new(), Vec::new());
    let mut names = Names::default();
    for param in &op.params {
        let (declaration, value) = parameter(op, param, &mut names, &mut setup);
        let _ = write!(params, ", {declaration}");
        values.push(value);
    }
    // C has no empty arrays.
    let (count, values) = (values.len(), values.join(", "));
    let values = if count == 0 { "opsmith_none()" } else { &values };
    text + &format!(
        "static inline int {bundle}_{name}(const OpsmithEnvironment *environment{params}, OpsmithAny *result) {{
{setup}  const OpsmithAny arguments[] = {{{values}}};
  return __tvm_ffi_{name}(environment, arguments, {count}, result);
}}
"
    )
}

/// Its declaration and its value, which may need lines in `setup`.
fn parameter(
    op: &OpRecord,
    param: &ParamRecord,
    names: &mut Names,
    setup: &mut String,
) -> (String, String) {
    let name = names.declare(param.name.clone());
    let mut derived = |suffix: &str| names.declare(format!("{}_{suffix}", param.name));
    let simple = |ty: &str, maker: &str| (format!("{ty}{name}"), format!("{maker}({name})"));
    match &param.kind {
        ParamKindRecord::Tensor { passing: PassingRecord::List, .. } => {
            let (array, count) = (derived("array"), derived("count"));
            let _ = writeln!(setup, "  OpsmithArray {array};");
            (
                format!("const OpsmithAny *{name}, int64_t {count}"),
                format!("opsmith_array(&{array}, {name}, {count})"),
            )
        }
        ParamKindRecord::Tensor { .. } => simple("const DLTensor *", "opsmith_tensor"),
        ParamKindRecord::Scalar { r#type, length } => {
            let (ty, maker) = scalar_type(op, r#type);
            let Some(length) = length else { return simple(ty, maker) };
            let (array, items) = (derived("array"), derived("items"));
            let values: Vec<_> = (0..*length).map(|at| format!("{maker}({name}[{at}])")).collect();
            let _ = writeln!(setup, "  const OpsmithAny {items}[] = {{{}}};", values.join(", "));
            let _ = writeln!(setup, "  OpsmithArray {array};");
            (
                format!("const {ty}{name}[{length}]"),
                format!("opsmith_array(&{array}, {items}, {length})"),
            )
        }
        ParamKindRecord::Axis | ParamKindRecord::Rank => simple("int64_t ", "opsmith_int"),
        ParamKindRecord::Type => simple("const char *", "opsmith_string"),
    }
}

/// The C type, and the function that makes a value of it.
fn scalar_type(op: &OpRecord, ty: &TypeRecord) -> (&'static str, &'static str) {
    let of = |name: &String| match name.as_str() {
        "f16" | "bf16" | "f32" | "f64" => ("double ", "opsmith_float"),
        "bool" => ("int ", "opsmith_bool"),
        _ => ("int64_t ", "opsmith_int"),
    };
    let names = match ty {
        TypeRecord::Fixed(name) => std::slice::from_ref(name),
        TypeRecord::Param(position) => op.types.get(*position).map_or(&[][..], |it| &it.allowed),
    };
    let first = names.first().map(of).filter(|&first| names.iter().all(|name| of(name) == first));
    first.unwrap_or(("OpsmithAny ", ""))
}

//! Prints a bundle's C header: the exported functions, and a typed wrapper for each op.

use std::fmt::Write;

use opsmith_bundle::__private::{
    OpRecord, ParamKindRecord, ParamRecord, PassingRecord, TypeRecord,
};

const COMMON: &str = include_str!("common.h");

/// The words of C and C++ that Rust allows as names, and the wrapper's own names.
const RESERVED: &str = "alignas alignof and asm auto bitand bitor bool case catch char class compl \
    concept default delete do double explicit export float friend goto inline int long mutable \
    namespace new not operator or private protected public register requires restrict short signed \
    sizeof switch template this throw typedef typename union unsigned using virtual void volatile \
    xor environment result arguments";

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
    for param in &op.params {
        let (declaration, value) = parameter(op, param, &mut setup);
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
fn parameter(op: &OpRecord, param: &ParamRecord, setup: &mut String) -> (String, String) {
    let is_reserved = RESERVED.split(' ').any(|word| word == param.name);
    let name = format!("{}{}", param.name, if is_reserved { "_" } else { "" });
    let simple = |ty: &str, maker: &str| (format!("{ty}{name}"), format!("{maker}({name})"));
    match &param.kind {
        ParamKindRecord::Tensor { passing: PassingRecord::List, .. } => {
            let _ = writeln!(setup, "  OpsmithArray {name}_array;");
            (
                format!("const OpsmithAny *{name}, int64_t {name}_count"),
                format!("opsmith_array(&{name}_array, {name}, {name}_count)"),
            )
        }
        ParamKindRecord::Tensor { .. } => simple("const DLTensor *", "opsmith_tensor"),
        ParamKindRecord::Scalar { r#type, length } => {
            let (ty, maker) = scalar_type(op, r#type);
            let Some(length) = length else { return simple(ty, maker) };
            let items: Vec<_> = (0..*length).map(|at| format!("{maker}({name}[{at}])")).collect();
            let _ =
                writeln!(setup, "  const OpsmithAny {name}_items[] = {{{}}};", items.join(", "));
            let _ = writeln!(setup, "  OpsmithArray {name}_array;");
            (
                format!("const {ty}{name}[{length}]"),
                format!("opsmith_array(&{name}_array, {name}_items, {length})"),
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

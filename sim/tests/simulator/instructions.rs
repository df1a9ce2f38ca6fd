//! Integer, bit, conversion and half-precision instructions, one by one.

use half::{bf16, f16};

use crate::harness::{Buffer, Module, compile, random_words};

/// An expression in the 64-bit `a`, `b` and `c` and their low words `x`, `y` and `z`, and its reference.
type Case = (&'static str, fn(u64, u64, u64) -> u64);

const PRELUDE: &str = r#"
    typedef unsigned long long u64; typedef long long i64; typedef unsigned u32; typedef unsigned short u16;
    #define OP(name, R, r, text, A, a) __device__ R name(A x, A y = 0, A z = 0) \
        { R d; asm(text : "=" r(d) : a(x), a(y), a(z)); return d; }
    OP(lop3, u32, "r", "lop3.b32 %0, %1, %2, %3, 0xCA;", u32, "r")
    OP(bfe_u, u32, "r", "bfe.u32 %0, %1, %2, %3;", u32, "r")
    OP(bfe_s, u32, "r", "bfe.s32 %0, %1, %2, %3;", u32, "r")
    OP(bfi, u32, "r", "bfi.b32 %0, %1, %2, %3, 5;", u32, "r")
    OP(add_sat, u32, "r", "add.sat.s32 %0, %1, %2;", u32, "r")
    OP(to_u8_sat, u32, "r", "cvt.sat.u8.s32 %0, %1;", u32, "r")
    OP(to_half, u16, "h", "cvt.rn.f16.f32 %0, %1;", float, "f")
    OP(to_brain, u16, "h", "cvt.rn.bf16.f32 %0, %1;", float, "f")
    OP(to_halves, u32, "r", "cvt.rn.f16x2.f32 %0, %1, %2;", float, "f")
    OP(to_brains, u32, "r", "cvt.rn.bf16x2.f32 %0, %1, %2;", float, "f")
    OP(from_half, float, "f", "cvt.f32.f16 %0, %1;", u16, "h")
    OP(from_brain, float, "f", "cvt.f32.bf16 %0, %1;", u16, "h")
    OP(int_to_half, u16, "h", "cvt.rn.f16.s16 %0, %1;", u16, "h")
    OP(add_halves, u32, "r", "add.f16x2 %0, %1, %2;", u32, "r")
    OP(mul_brain, u16, "h", "mul.bf16 %0, %1, %2;", u16, "h")
    OP(max_nan, float, "f", "max.NaN.f32 %0, %1, %2;", float, "f")
    OP(add_high, u64, "l", "{ .reg .u64 t; add.cc.u64 t, %1, %2; addc.u64 %0, %3, 0; }", u64, "l")
    OP(sub_high, u64, "l", "{ .reg .u64 t; sub.cc.u64 t, %1, %2; subc.u64 %0, %3, 0; }", u64, "l")
    #define F __uint_as_float
    #define U __float_as_uint
    #define D __longlong_as_double
"#;

fn float(word: u64) -> f32 {
    f32::from_bits(word as u32)
}

/// A result's bits, with the one NaN that a GPU makes.
fn bits(value: f32) -> u64 {
    if value.is_nan() { 0x7fff_ffff } else { value.to_bits().into() }
}

fn to_half(value: f32) -> u64 {
    if value.is_nan() { 0x7fff } else { f16::from_f32(value).to_bits().into() }
}

fn to_brain(value: f32) -> u64 {
    if value.is_nan() { 0x7fff } else { bf16::from_f32(value).to_bits().into() }
}

fn from_half(word: u64) -> f32 {
    f16::from_bits(word as u16).to_f32()
}

fn from_brain(word: u64) -> f32 {
    bf16::from_bits(word as u16).to_f32()
}

fn low(word: u64) -> u64 {
    word & 0xffff_ffff
}

const INTEGER_CASES: &[Case] = &[
    ("a * b + c", |a, b, c| a.wrapping_mul(b).wrapping_add(c)),
    ("x * y - z", |a, b, c| low(a.wrapping_mul(b).wrapping_sub(c))),
    ("a / (b | 1) + a % (c | 1)", |a, b, c| (a / (b | 1)).wrapping_add(a % (c | 1))),
    ("(i64)a / ((i64)b >> 9 << 2 | 2)", |a, b, _| (a as i64 / (b as i64 >> 9 << 2 | 2)) as u64),
    ("(int)x % ((int)y >> 9 << 2 | 2)", |a, b, _| (a as i32 % (b as i32 >> 9 << 2 | 2)) as u64),
    ("(int)x / 7 + x / 1000", |a, _, _| {
        ((a as i32 / 7) as u32).wrapping_add(a as u32 / 1000).into()
    }),
    ("(short)x / (short)(y | 1)", |a, b, _| (i32::from(a as i16) / i32::from(b as i16 | 1)) as u64),
    ("(unsigned char)x % (unsigned char)(y | 1)", |a, b, _| (a as u8 % (b as u8 | 1)).into()),
    ("(signed char)x * (short)y", |a, b, _| (i32::from(a as i8) * i32::from(b as i16)) as u64),
    ("__umul64hi(a, b)", |a, b, _| ((u128::from(a) * u128::from(b)) >> 64) as u64),
    ("__mul64hi(a, b)", |a, b, _| ((i128::from(a as i64) * i128::from(b as i64)) >> 64) as u64),
    ("__mulhi(x, y)", |a, b, _| ((i64::from(a as i32) * i64::from(b as i32)) >> 32) as u64),
    ("__umul24(x, y)", |a, b, _| low((a & 0xff_ffff) * (b & 0xff_ffff))),
    ("add_high(a, b, c)", |a, b, c| c.wrapping_add(a.overflowing_add(b).1.into())),
    ("sub_high(a, b, c)", |a, b, c| c.wrapping_sub((a < b).into())),
    ("add_sat(x, y)", |a, b, _| low((a as i32).saturating_add(b as i32) as u64)),
    ("min((int)x, (int)y) + max(a, b)", |a, b, _| {
        ((a as i32).min(b as i32) as u64).wrapping_add(a.max(b))
    }),
    ("llabs((i64)a >> 1)", |a, _, _| (a as i64 >> 1).unsigned_abs()),
    ("__usad(x, y, z)", |a, b, c| low(low(a).abs_diff(low(b)) + low(c))),
    ("((int)x < (int)y) + 2 * (a >= c)", |a, b, c| {
        u64::from((a as i32) < b as i32) + 2 * u64::from(a >= c)
    }),
    ("a << (y & 63) ^ (i64)c >> (y & 63)", |a, b, c| a << (b & 63) ^ (c as i64 >> (b & 63)) as u64),
    ("__popcll(a) + 100 * __clz(y)", |a, b, _| {
        (a.count_ones() + 100 * (b as u32).leading_zeros()).into()
    }),
    ("__ffsll(a)", |a, _, _| if a == 0 { 0 } else { (a.trailing_zeros() + 1).into() }),
    ("__brevll(a) ^ __brev(y)", |a, b, _| a.reverse_bits() ^ u64::from((b as u32).reverse_bits())),
    ("__funnelshift_l(x, y, z)", |a, b, c| (b << 32 | low(a)) << (c & 31) >> 32),
    ("__funnelshift_rc(x, y, z & 63)", |a, b, c| low((b << 32 | low(a)) >> (c & 63).min(32))),
    ("__byte_perm(x, y, 0x1740)", |a, b, _| {
        a & 0xff | (b & 0xff) << 8 | (low(b) >> 24) << 16 | (a >> 8 & 0xff) << 24
    }),
    ("lop3(x, y, z)", |a, b, c| low(a & b | !a & c)),
    ("bfe_u(x, y & 31, 9)", |a, b, _| low(a) >> (b & 31) & 0x1ff),
    ("bfe_s(x, y & 31, 8)", |a, b, _| low((a as i32 >> (b & 31)) as i8 as u64)),
    ("bfi(x, y, z & 31)", |a, b, c| low(b & !(31 << (c & 31)) | (a & 31) << (c & 31))),
];

const CONVERSION_CASES: &[Case] = &[
    ("to_u8_sat(x)", |a, _, _| (a as i32).clamp(0, 255) as u64),
    ("U((float)(i64)a)", |a, _, _| bits(a as i64 as f32)),
    ("U((float)a)", |a, _, _| bits(a as f32)),
    ("U(__uint2float_rz(x))", |a, _, _| {
        let nearest = a as u32 as f32;
        bits(if nearest as u64 > low(a) { nearest.next_down() } else { nearest })
    }),
    ("__double_as_longlong((double)(i64)a)", |a, _, _| (a as i64 as f64).to_bits()),
    ("__float2int_rz(F(x))", |a, _, _| float(a) as i32 as u64),
    ("__float2uint_ru(F(x))", |a, _, _| (float(a).ceil() as u32).into()),
    ("__float2ll_rn(F(x))", |a, _, _| {
        if float(a).is_nan() { 1 << 63 } else { float(a).round_ties_even() as i64 as u64 }
    }),
    ("U((float)D(a))", |a, _, _| bits(f64::from_bits(a) as f32)),
    ("U(__saturatef(F(x)))", |a, _, _| bits(if float(a) > 0.0 { float(a).min(1.0) } else { 0.0 })),
    ("to_half(F(x))", |a, _, _| to_half(float(a))),
    ("to_brain(F(x))", |a, _, _| to_brain(float(a))),
    ("to_halves(F(x), F(y))", |a, b, _| to_half(float(a)) << 16 | to_half(float(b))),
    ("to_brains(F(x), F(y))", |a, b, _| to_brain(float(a)) << 16 | to_brain(float(b))),
    ("U(from_half(x))", |a, _, _| bits(from_half(a))),
    ("U(from_brain(x))", |a, _, _| bits(from_brain(a))),
    ("int_to_half(x)", |a, _, _| to_half((a as i16).into())),
    ("mul_brain(x, y)", |a, b, _| to_brain(from_brain(a) * from_brain(b))),
    ("add_halves(x, y)", |a, b, _| {
        to_half(from_half(a >> 16) + from_half(b >> 16)) << 16
            | to_half(from_half(a) + from_half(b))
    }),
    ("U(max_nan(F(x), F(y)))", |a, b, _| match (float(a), float(b)) {
        (a, b) if a.is_nan() || b.is_nan() => bits(f32::NAN),
        (a, b) => bits(std::cmp::max_by(a, b, f32::total_cmp)),
    }),
];

fn check(cases: &[Case]) {
    let body: String =
        cases.iter().map(|(expression, _)| format!("*out++ = {expression};\n")).collect();
    let source = format!(
        "{PRELUDE} KERNEL all(const u64* in, u64* out) {{
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            u64 a = in[3 * i], b = in[3 * i + 1], c = in[3 * i + 2];
            u32 x = a, y = b, z = c;
            out += i * {};
            {body}
        }}",
        cases.len()
    );
    let edges = [0, 1, 0x7fff_ffff, 0x8000_0000, 0x477f_f000, 0x3300_0000, 1 << 63, u64::MAX];
    let mut inputs: Vec<u64> =
        (0..512).flat_map(|index| [0, 3, 6].map(|shift| edges[index >> shift & 7])).collect();
    inputs.extend(random_words(3).take(3 * 1538));
    let (input, output) =
        (Buffer::from(&inputs), Buffer::<u64>::uninitialised(inputs.len() / 3 * cases.len()));
    // Fifty threads make one full warp and one partial one, which the simulator runs by different code.
    Module::load(&compile(&source, &[]))
        .unwrap()
        .run("all", 41, 50, &[input.address, output.address])
        .unwrap();
    for (&[a, b, c], results) in inputs.as_chunks().0.iter().zip(output.read().chunks(cases.len()))
    {
        for ((expression, reference), found) in cases.iter().zip(results) {
            assert_eq!(*found, reference(a, b, c), "{expression} at {a:#x}, {b:#x}, {c:#x}");
        }
    }
}

#[test]
fn integers_and_bits() {
    check(INTEGER_CASES);
}

#[test]
fn conversions_and_halves() {
    check(CONVERSION_CASES);
}

//! Real PTX with seeded damage. Loading and running it may fail, but never panics or hangs.
//!
//! `OPSMITH_FUZZ_ROUNDS` asks for a longer run.

use crate::harness::Code::CUDA_ERROR_UNKNOWN;
use crate::harness::{Buffer, Failure, Module, compile, random_words};

const SOURCES: [&str; 3] = [
    "__constant__ float table[2] = {1, 2};
    __device__ __noinline__ float twice(float x) { return x + x; }
    KERNEL k(float* x) {
        __shared__ float s[32];
        s[threadIdx.x] = twice(table[threadIdx.x & 1]);
        __syncthreads();
        for (int i = 0; i < threadIdx.x; i += 7) atomicAdd(x, s[i]);
        ((float2*)x)[1 + threadIdx.x] = make_float2(__shfl_xor_sync(~0u, s[3], 1), 0);
    }",
    r#"KERNEL k(uint4* x) {
        extern __shared__ uint4 s[];
        unsigned at = __cvta_generic_to_shared(s + threadIdx.x), r[4];
        float d[4] = {};
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.commit_group; cp.async.wait_group 0;"
            :: "r"(at), "l"(x + threadIdx.x), "r"(threadIdx.x / 2) : "memory");
        __syncwarp();
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
            : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(at));
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(r[0]), "r"(r[1]), "r"(r[2]));
        ((float4*)x)[threadIdx.x] = make_float4(d[0], d[1], d[2], d[3]);
    }"#,
    "__device__ long long count;
    KERNEL k(long long* x) {
        long long v = x[threadIdx.x] + threadIdx.x, own[4] = {v, 1, 2, 3};
        unsigned u = __byte_perm(v, __brev(v), v) + __funnelshift_l(v, 3, v) + __clzll(v) + __mulhi(v, 77);
        u += __match_any_sync(~0u, u) + __reduce_max_sync(~0u, u) + __syncthreads_count(u & 1);
        __threadfence();
        v = own[u & 3] / (v + 3) + atomicCAS((unsigned long long*)&count, v, u) + __umul64hi(v, ~0ull);
        x[threadIdx.x] = __double2ll_ru(fma(sqrt((double)v), 1.5, (double)fminf(__expf(u), 2)));
    }",
];

/// The edges of what counts, sizes and offsets can hold, and what the lexer must survive.
const STRANGE: &str = "0 1 -1 3 31 32 33 64 255 65536 1073741824 2147483648 4294967295 4294967296 \
    9223372036854775808 18446744073709551615 1e999 0f7FC00000 0x é \" /* // :: { } [ ] ( ) , ; @ ! | _ . %";
const MODIFIERS: &str = "pred b8 u8 s8 b16 s16 f16 f16x2 bf16x2 b32 s32 f32 tf32 b64 s64 f64 v2 v4 x1 rz rmi sat \
    wide hi cc ftz relu global shared local const param volatile nc";

fn damage(ptx: &str, words: &mut impl Iterator<Item = u64>) -> String {
    let mut below = |end: usize| (words.next().unwrap() >> 8) as usize % end;
    let mut text = ptx.to_owned();
    for _ in 0..1 + below(4) / 2 + below(8) / 7 {
        let by_lines = below(4) == 0;
        let mut pieces: Vec<String> = text
            .split_inclusive(|c: char| if by_lines { c == '\n' } else { !c.is_alphanumeric() })
            .map(String::from)
            .collect();
        if pieces.is_empty() {
            break;
        }
        let [place, other] = [(); 2].map(|()| below(pieces.len()));
        // Replacing a word by one of its own kind gets further than the parser.
        let mut replace =
            |list: &str, from: usize, suits: &dyn Fn(&[String]) -> bool, choice: usize| {
                let list: Vec<_> = list.split_whitespace().collect();
                if let Some(at) = pieces[from..].windows(2).position(suits) {
                    let piece = &mut pieces[from + at + 1];
                    let end = piece.trim_start_matches(char::is_alphanumeric);
                    *piece = format!("{}{end}", list[choice % list.len()]);
                }
            };
        match below(16) {
            0..4 => replace(STRANGE, place, &|pair| pair[1].starts_with(char::is_numeric), other),
            4..8 => replace(MODIFIERS, place, &|pair| pair[0].ends_with('.'), other),
            8 => replace(STRANGE, place, &|_| true, other),
            9 => pieces.truncate(place),
            10 => drop(pieces.remove(place)),
            11 | 12 => pieces.swap(place, other),
            13 => pieces.insert(place, pieces[other].clone()),
            _ => pieces[place] = pieces[other].clone(),
        }
        text = pieces.concat();
    }
    text
}

#[test]
fn damaged_text_gives_errors_and_no_panic() {
    let rounds = std::env::var("OPSMITH_FUZZ_ROUNDS").map_or(3000, |text| text.parse().unwrap());
    opsmith_sim::set_step_limit(10_000);
    for (seed, source) in SOURCES.into_iter().enumerate() {
        let ptx = compile(source, &[]);
        let x = Buffer::<f32>::zeros(128);
        // Room for any parameters that the damage may declare.
        let words = vec![x.address; 4096];
        let run = |module: Module| {
            let arguments = vec![words.as_ptr().cast_mut().cast(); 8];
            module.launch("k", (1, 1, 1), (32, 1, 1), 512, arguments)
        };
        Module::load(&ptx).and_then(run).unwrap();

        let (mut random, mut loaded) = (random_words(seed as u64), 0);
        for _ in 0..rounds {
            let text = damage(&ptx, &mut random);
            let outcome = Module::load(&text).inspect(|_| loaded += 1).and_then(run);
            // That is how the simulator answers a panic of its own.
            if let Err(Failure { code: CUDA_ERROR_UNKNOWN, text: why }) = outcome {
                panic!("{why}\n{text}");
            }
        }
        assert!((rounds / 20..rounds / 2).contains(&loaded), "{loaded} of {rounds} loaded");
    }
}

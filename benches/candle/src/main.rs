//! The workloads that candle has a form of. It takes the flags of `opsmith run`.
//!
//! ```sh
//! candle-peer ops
//! candle-peer run --out OUT OP --in IN [--attr NAME=VALUE].. [--wrt a,b]
//! candle-peer bench OP --in IN [--attr NAME=VALUE].. [--wrt a,b]
//! ```
//!
//! `run` writes the first output, and `bench` prints the median seconds. candle's backward takes no
//! seed, so it starts from ones. Its fused softmax and layer norm have no backward; these are the
//! formulas that candle-nn trains with.

use std::collections::HashMap;
use std::hint::black_box;
use std::time::{Duration, Instant};

use candle_core::{Context, D, Device, Result, Tensor, Var, bail, safetensors};

const BUDGET: Duration = Duration::from_millis(400);

type Op = fn(&Call) -> Result<Tensor>;

const OPS: [(&str, Op); 14] = [
    ("swiglu", |call| call.input("gate")?.silu()? * call.input("up")?),
    ("silu", |call| call.input("x")?.silu()),
    ("gelu", |call| call.input("x")?.gelu_erf()),
    ("mul", |call| call.input("a")?.broadcast_mul(call.input("b")?)),
    ("sum", |call| call.input("x")?.sum(call.size("axis")?)),
    ("softmax", softmax),
    ("layer_norm", layer_norm),
    ("cross_entropy", cross_entropy),
    ("index_select", |call| {
        call.input("x")?.index_select(call.input("index")?, call.size("axis")?)
    }),
    ("index_add", |call| {
        call.input("x")?.index_add(call.input("index")?, call.input("src")?, call.size("axis")?)
    }),
    ("concat", |call| {
        let items: Vec<_> =
            (0..).map_while(|item| call.inputs.get(&format!("xs.{item}"))).collect();
        Tensor::cat(&items, call.size("axis")?)
    }),
    ("sort", |call| Ok(call.input("x")?.sort_last_dim(call.attribute("descending")? != "true")?.0)),
    ("matmul", |call| call.input("a")?.matmul(call.input("b")?)),
    ("conv2d", |call| {
        let [padding, stride, dilation, groups] =
            ["padding", "stride", "dilation", "groups"].map(|name| call.size(name));
        call.input("x")?.conv2d(call.input("weight")?, padding?, stride?, dilation?, groups?)
    }),
];

fn softmax(call: &Call) -> Result<Tensor> {
    let (x, axis) = (call.input("x")?, call.size("axis")?);
    let weights = x.broadcast_sub(&x.max_keepdim(axis)?)?.exp()?;
    weights.broadcast_div(&weights.sum_keepdim(axis)?)
}

fn layer_norm(call: &Call) -> Result<Tensor> {
    let (x, eps) = (call.input("x")?, call.attribute("eps")?.parse::<f64>());
    let centred = x.broadcast_sub(&x.mean_keepdim(D::Minus1)?)?;
    let variance = (centred.sqr()?.mean_keepdim(D::Minus1)? + eps.ok().context("a bad `eps`")?)?;
    let scaled = centred.broadcast_div(&variance.sqrt()?)?.broadcast_mul(call.input("weight")?)?;
    scaled.broadcast_add(call.input("bias")?)
}

fn cross_entropy(call: &Call) -> Result<Tensor> {
    let logits = call.input("logits")?;
    let shifted = logits.broadcast_sub(&logits.max_keepdim(1)?)?;
    let chosen = shifted.gather(&call.input("target")?.unsqueeze(1)?, 1)?;
    (shifted.exp()?.sum_keepdim(1)?.log()? - chosen)?.squeeze(1)
}

#[derive(Default)]
struct Call {
    op: String,
    inputs: HashMap<String, Tensor>,
    attributes: HashMap<String, String>,
    wrt: Vec<String>,
    out: String,
}

impl Call {
    fn parse(mut words: impl Iterator<Item = String>) -> Result<Self> {
        let mut call = Self::default();
        while let Some(word) = words.next() {
            let mut value = || words.next().context(format!("`{word}` needs a value"));
            match word.as_str() {
                "--in" => call.inputs = safetensors::load(value()?, &Device::Cpu)?,
                "--out" => call.out = value()?,
                "--wrt" => call.wrt = value()?.split(',').map(str::to_owned).collect(),
                "--attr" => {
                    let assignment = value()?;
                    let (name, value) = assignment.split_once('=').context("`--attr` needs `=`")?;
                    call.attributes.insert(name.to_owned(), value.to_owned());
                }
                _ => call.op = word,
            }
        }
        for name in &call.wrt {
            let variable = Var::from_tensor(call.input(name)?)?;
            call.inputs.insert(name.clone(), variable.into_inner());
        }
        Ok(call)
    }

    fn input(&self, name: &str) -> Result<&Tensor> {
        self.inputs.get(name).with_context(|| format!("the input `{name}` is missing"))
    }

    fn attribute(&self, name: &str) -> Result<&str> {
        let value = self.attributes.get(name).map(String::as_str);
        value.with_context(|| format!("the attribute `{name}` is missing"))
    }

    /// Of a pair this is the first, since candle has one number for both axes.
    fn size(&self, name: &str) -> Result<usize> {
        Ok(self.attribute(name)?.split(',').next().unwrap_or_default().parse()?)
    }

    fn run(&self) -> Result<Tensor> {
        let (_, op) = OPS.iter().find(|(name, _)| *name == self.op).context("no such op")?;
        let output = op(self)?;
        if !self.wrt.is_empty() {
            black_box(output.backward()?);
        }
        Ok(output)
    }
}

fn median_seconds(call: &Call) -> Result<f64> {
    call.run()?;
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.len() < 3 || began.elapsed() < BUDGET {
        let start = Instant::now();
        black_box(call.run()?);
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64())
}

fn main() -> Result<()> {
    let mut words = std::env::args().skip(1);
    match words.next().as_deref() {
        Some("ops") => OPS.iter().for_each(|(name, _)| println!("{name}")),
        Some("bench") => println!("{:e}", median_seconds(&Call::parse(words)?)?),
        Some("run") => {
            let call = Call::parse(words)?;
            call.run()?.save_safetensors("out.0", &call.out)?;
        }
        _ => bail!("the first argument is `ops`, `run` or `bench`"),
    }
    Ok(())
}

//! Times a warm call, or on the simulator counts what it does.

use std::hint::black_box;
use std::time::{Duration, Instant};

use opsmith::memory;
use opsmith_sim::SECTOR_BYTES;

use crate::Result;
use crate::call::{Call, CallFlags, Target, bytes};

/// The warm-up is this many times shorter than the sampling.
const WARM_UP_SHARE: u32 = 7;
/// Calls are batched until reading the clock is negligible beside them.
const SHORTEST_SAMPLE: Duration = Duration::from_micros(50);
const FEWEST_SAMPLES: usize = 3;

pub fn report(flags: &CallFlags, budget: Duration, json: bool) -> Result<String> {
    let mut call = Call::load(flags)?;
    if flags.device == Target::Sim {
        return counts(&mut call, json);
    }
    // The first call compiles the CUDA kernels, and finds any refusal.
    sample(&mut call, 1)?;
    times(&mut call, budget, json)
}

/// How long `repeats` calls take, until the device has finished them.
fn sample(call: &mut Call, repeats: u32) -> Result<Duration> {
    let start = Instant::now();
    for _ in 0..repeats {
        let outputs = call.forward()?;
        black_box(call.backward(&outputs)?);
        call.device.synchronize()?;
    }
    Ok(start.elapsed())
}

/// The most memory on the CPU that one call holds beside its inputs and seeds.
fn peak_bytes(call: &mut Call) -> Result<usize> {
    memory::reset_peak();
    let before = memory::usage().in_use;
    sample(call, 1)?;
    Ok(memory::usage().peak - before)
}

fn times(call: &mut Call, budget: Duration, json: bool) -> Result<String> {
    let peak = peak_bytes(call)?;
    let (warming, mut repeats) = (Instant::now(), 1);
    while warming.elapsed() < budget / WARM_UP_SHARE {
        if sample(call, repeats)? < SHORTEST_SAMPLE {
            repeats *= 2;
        }
    }
    let (start, mut seconds) = (Instant::now(), Vec::new());
    while seconds.len() < FEWEST_SAMPLES || start.elapsed() < budget {
        seconds.push(sample(call, repeats)?.as_secs_f64() / f64::from(repeats));
    }
    seconds.sort_by(f64::total_cmp);
    let (least, median) = (seconds[0], seconds[seconds.len() / 2]);
    let calls = seconds.len() * repeats as usize;
    if json {
        let peak = if call.device.is_cpu() { peak.to_string() } else { "null".to_owned() };
        return Ok(format!(
            "{{\"median_s\": {median:e}, \"min_s\": {least:e}, \"calls\": {calls}, \"peak_bytes\": {peak}}}\n"
        ));
    }
    let work = if call.tracked.is_empty() { "forward" } else { "forward and backward" };
    let [median, least] = [median, least].map(Duration::from_secs_f64);
    Ok(format!(
        "{work} on {}: median {median:.2?}, least {least:.2?}, of {calls} calls\n",
        call.device
    ))
}

/// The simulator's counts for one direction, by their names in JSON.
type Counts = [(&'static str, u64); 7];

fn counts(call: &mut Call, json: bool) -> Result<String> {
    opsmith_sim::reset_counters();
    let outputs = call.forward()?;
    let least = call.input_bytes + outputs.iter().map(bytes).sum::<usize>();
    let mut directions = vec![("forward", take_counts(least))];
    if !call.tracked.is_empty() {
        let gradients = call.backward(&outputs)?;
        let moved = call.seeds.iter().map(|(_, seed)| seed).chain(gradients.iter().flatten());
        directions.push(("backward", take_counts(moved.map(bytes).sum())));
    }
    Ok(if json { counts_as_json(&directions) } else { counts_as_table(&directions) })
}

fn take_counts(least_bytes: usize) -> Counts {
    let counters = opsmith_sim::counters();
    opsmith_sim::reset_counters();
    let sectors = counters.sectors();
    [
        ("launches", counters.launches),
        ("host_syncs", counters.host_syncs),
        ("atomics", counters.atomics + counters.shared_atomics),
        ("bank_conflicts", counters.bank_conflicts),
        ("sectors", sectors),
        ("requested_bytes", sectors * SECTOR_BYTES),
        ("least_bytes", least_bytes as u64),
    ]
}

fn counts_as_json(directions: &[(&str, Counts)]) -> String {
    let object = |(direction, counts): &(&str, Counts)| {
        let fields = counts.map(|(name, count)| format!("\"{name}\": {count}"));
        format!("\"{direction}\": {{{}}}", fields.join(", "))
    };
    format!("{{{}}}\n", directions.iter().map(object).collect::<Vec<_>>().join(", "))
}

fn counts_as_table(directions: &[(&str, Counts)]) -> String {
    let heads: String =
        directions.iter().map(|(direction, _)| format!("{direction:>14}")).collect();
    let mut table = format!("{:16}{heads}\n", "");
    for (row, (name, _)) in directions[0].1.iter().enumerate() {
        let cells: String =
            directions.iter().map(|(_, counts)| format!("{:>14}", counts[row].1)).collect();
        table += &format!("{:16}{cells}\n", name.replace('_', " "));
    }
    table + "The least bytes are one pass over the inputs and outputs, or over their gradients.\n"
}

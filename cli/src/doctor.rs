//! What this machine offers, and how to get what it lacks.

use opsmith::__private::doctor::{self, Properties};
use opsmith::{Device, SimdLevel};

pub fn report() -> String {
    let found = doctor::report();
    let levels: Vec<_> = SimdLevel::available().iter().map(ToString::to_string).collect();
    let simd = format!("{} (at hand: {})", SimdLevel::best(), levels.join(", "));
    let nvrtc = found.nvrtc.map(|nvrtc| {
        let (major, minor) = nvrtc.version();
        format!("{major}.{minor}, at {}", nvrtc.path().display())
    });
    let simulator = match (&found.devices, &nvrtc) {
        (_, Err(_)) => Err("it runs what NVRTC compiles, so it needs NVRTC".to_owned()),
        // The driver has this process now, but `--device sim` starts another.
        (Ok(_), _) => Ok("not tried, since a process cannot use both it and the GPU".to_owned()),
        _ => Device::sim().map(|_| "ready".to_owned()).map_err(|error| error.to_string()),
    };
    let rows = [
        ("SIMD", Ok(simd)),
        ("threads", Ok(opsmith::num_threads().to_string())),
        ("driver", found.devices.map(|gpus| describe(&gpus))),
        ("NVRTC", nvrtc),
        ("cache", found.cache.map(|folder| folder.display().to_string())),
        ("simulator", simulator),
    ];
    let line = |(part, state): (&str, Result<String, String>)| {
        format!("{part:11}{}\n", state.unwrap_or_else(|remedy| format!("missing: {remedy}")))
    };
    rows.map(line).concat()
}

fn describe(gpus: &[Properties]) -> String {
    let describe = |(index, gpu): (usize, &Properties)| {
        let Properties { name, capability, multiprocessors, .. } = gpu;
        format!("cuda:{index} is {name}, sm_{capability}, {multiprocessors} multiprocessors")
    };
    gpus.iter().enumerate().map(describe).collect::<Vec<_>>().join("; ")
}

//! Reads the assembler's report out of a compile log.

/// The resources that one kernel uses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelReport {
    /// The entry point.
    pub name: String,
    /// Registers for each thread.
    pub registers: u32,
    /// Static shared memory for each block.
    pub shared_bytes: u32,
    /// Local memory for each thread: spills, and arrays indexed at run time.
    pub stack_bytes: u32,
    /// Bytes stored because the registers ran out.
    pub spill_store_bytes: u32,
    /// Bytes loaded back.
    pub spill_load_bytes: u32,
}

pub(super) fn parse(log: &str) -> Vec<KernelReport> {
    let kernel = |section: &str| {
        let (name, rest) = section.split_once('\'')?;
        // Functions that were not inlined have properties too, and are listed with the kernel.
        let (_, own) = rest.split_once(&format!("Function properties for {name}"))?;
        let number_before = |unit: &str| {
            let (before, _) = own.split_once(unit)?;
            before.split_whitespace().next_back()?.parse().ok()
        };
        Some(KernelReport {
            name: name.to_owned(),
            registers: number_before(" registers")?,
            shared_bytes: number_before(" bytes smem").unwrap_or(0),
            stack_bytes: number_before(" bytes stack frame")?,
            spill_store_bytes: number_before(" bytes spill stores")?,
            spill_load_bytes: number_before(" bytes spill loads")?,
        })
    };
    log.split("Compiling entry function '").skip(1).filter_map(kernel).collect()
}

//! Opens a bundle's shared library.

use std::ffi::c_void;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use opsmith_runtime::__private::abi::Connection;
use opsmith_runtime::__private::file_error;
use opsmith_runtime::Result;

/// Opens a library for good.
///
/// # Safety
/// It is trusted.
///
/// # Errors
/// If it is cut short, the system cannot load it, or it has no `bundle!`.
pub unsafe fn connect(path: &Path) -> Result<&'static Connection> {
    let name = path.file_name().unwrap_or_default().display().to_string();
    if is_truncated_elf(path).unwrap_or(false) {
        return Err(file_error(format!("cannot load {name}: it is truncated")));
    }
    // SAFETY: the caller trusts its initialisers.
    let library = unsafe { libloading::Library::new(path) }.map_err(|error| {
        // The loader's own words are in the error's source.
        let cause = std::error::Error::source(&error).unwrap_or(&error);
        file_error(format!("cannot load {name}: {cause}"))
    })?;
    let library = &*Box::leak(Box::new(library));
    let find = move |symbol: &str| {
        // SAFETY: only the address is taken.
        unsafe { library.get::<*const c_void>(symbol) }.map(|found| *found).map_err(|_| {
            file_error(format!("{name} lacks `{symbol}`, which `opsmith::bundle!` exports"))
        })
    };
    // SAFETY: a library with these symbols has them from `bundle!`, and it has been leaked.
    Ok(Box::leak(Box::new(unsafe { Connection::new(find) }?)))
}

/// The system's loader would die of a bus error on such a file. What else is wrong, it says itself.
fn is_truncated_elf(path: &Path) -> io::Result<bool> {
    const LITTLE_ENDIAN_64_BITS: &[u8] = b"\x7fELF\x02\x01";
    let (mut file, mut header) = (File::open(path)?, [0; 64]);
    file.read_exact(&mut header)?;
    let field = |at: usize, bytes: usize| {
        header[at..at + bytes].iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
    };
    // The table of sections comes last in the file.
    let (table, entry_bytes, entries) = (field(0x28, 8), field(0x3a, 2), field(0x3c, 2));
    let end = table.saturating_add(entry_bytes * entries);
    Ok(header.starts_with(LITTLE_ENDIAN_64_BITS) && end > file.metadata()?.len())
}

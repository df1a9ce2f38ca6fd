//! Files that are given as a library, and are none.

#![cfg(target_os = "linux")]

use std::io::Read;
use std::path::Path;
use std::{env, fs};

use opsmith_bundle::__private::connect;

#[test]
fn a_truncated_empty_or_mistyped_library_is_refused() {
    let mut start = vec![0; 8192];
    fs::File::open(env::current_exe().unwrap()).unwrap().read_exact(&mut start).unwrap();
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libdamaged.so");
    for (bytes, cause) in [(&start[..], "it is truncated"), (&[], ""), (&[b'x'; 100], "")] {
        fs::write(&path, bytes).unwrap();
        // SAFETY: the file holds no code that could run.
        let message = unsafe { connect(&path) }.err().unwrap().to_string();
        assert!(message.starts_with(&format!("cannot load libdamaged.so: {cause}")), "{message}");
    }
}

//! Shows how far NVRTC has come: one moving bar on a terminal, and a line for each tenth in a log.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use opsmith::__private::programs::Program;

const WIDTH: usize = 30;

pub struct Progress {
    total: usize,
    done: Mutex<usize>,
    start: Instant,
    is_terminal: bool,
}

impl Progress {
    pub fn new(programs: &[Program]) -> Self {
        let (total, is_terminal) = (programs.len(), io::stderr().is_terminal());
        Self { total, done: Mutex::new(0), start: Instant::now(), is_terminal }
    }

    pub fn advance(&self, program: &Program) {
        let mut done = self.done.lock().unwrap_or_else(PoisonError::into_inner);
        *done += 1;
        let (done, total, seconds) = (*done, self.total, self.start.elapsed().as_secs());
        let bar = "=".repeat(done * WIDTH / total);
        let line =
            format!("{:>12} [{bar:WIDTH$}] {done}/{total} CUDA programs, {seconds} s", "NVRTC");
        // The bundle is worth finishing though nobody can be told.
        let _ = match self.is_terminal {
            true => write!(io::stderr(), "\r{line}: {:.16}\x1b[K", program.name),
            false if done * 10 / total > (done - 1) * 10 / total => {
                writeln!(io::stderr(), "{line}")
            }
            false => Ok(()),
        };
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_terminal && self.total > 0 {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}

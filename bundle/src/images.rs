//! Compiles CUDA programs in parallel, into a folder of images and their index.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::{fs, thread};

use opsmith_runtime::__private::images;
use opsmith_runtime::__private::nvrtc::{self, Target};
use opsmith_runtime::__private::precompiled::{Fingerprint, Index, file_name};
use opsmith_runtime::__private::programs::{Modes, Program};

/// NVRTC recurses deeply, on the stack of the thread that calls it.
const STACK_BYTES: usize = 64 << 20;

/// What to compile for, in a fixed order: each cubin, then PTX. Unless PTX is named, it is that of
/// the oldest cubin, which every later GPU can run.
///
/// # Errors
/// If NVRTC is missing, or lacks one of them.
pub fn targets(named: &[Target]) -> Result<Vec<Target>, String> {
    let compiler = nvrtc::find().map_err(|error| error.to_string())?;
    let (known, (major, minor)) = (compiler.architectures(), compiler.version());
    if let Some(target) = named.iter().find(|target| !known.contains(&target.architecture())) {
        let known: Vec<_> = known.iter().map(|&it| Target::Cubin(it).to_string()).collect();
        let known = known.join(", ");
        return Err(format!("NVRTC {major}.{minor} cannot compile for {target}; it has {known}"));
    }
    let is_ptx = |target: &Target| matches!(target, Target::Ptx(_));
    let mut targets = named.to_vec();
    targets.sort_by_key(|target| (is_ptx(target), target.architecture()));
    targets.dedup();
    if !targets.iter().any(is_ptx) {
        targets.extend(targets.first().map(|oldest| Target::Ptx(oldest.architecture())));
    }
    Ok(targets)
}

/// A folder of kernels that is to be written.
#[allow(missing_docs)]
pub struct Images<'a> {
    pub programs: &'a [Program],
    pub targets: &'a [Target],
    pub modes: Modes,
    pub folder: &'a Path,
}

impl Images<'_> {
    /// Writes the images and `index`. Each program is handed to `on_done` once it is compiled.
    ///
    /// # Errors
    /// If a program does not compile, or a file cannot be written.
    pub fn write(&self, jobs: usize, on_done: &(dyn Fn(&Program) + Sync)) -> Result<(), String> {
        // With the longest first, the threads end together.
        let mut queue: Vec<_> = self.programs.iter().enumerate().collect();
        queue.sort_by_key(|(_, program)| Reverse(program.source.len()));
        let (next, has_failed) = (AtomicUsize::new(0), AtomicBool::new(false));
        let work = || {
            let mut done = Vec::new();
            while let Some(&(position, program)) = queue.get(next.fetch_add(1, Ordering::Relaxed))
                && !has_failed.load(Ordering::Relaxed)
            {
                let images = self.compile(program);
                has_failed.fetch_or(images.is_err(), Ordering::Relaxed);
                done.push((position, (program, images?)));
                on_done(program);
            }
            Ok::<_, String>(done)
        };
        let mut done = Vec::new();
        thread::scope(|scope| {
            let spawn =
                |_| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
            for worker in Vec::from_iter((0..jobs.min(queue.len())).map(spawn)) {
                let worker = worker.map_err(|cause| format!("cannot start a thread: {cause}"))?;
                done.extend(
                    worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?,
                );
            }
            Ok::<_, String>(())
        })?;
        done.sort_by_key(|&(position, _)| position);
        let done: Vec<_> = done.into_iter().map(|(_, images)| images).collect();
        self.put("index", Index::write(self.modes, self.targets, &done).as_bytes())
    }

    fn compile(&self, program: &Program) -> Result<Vec<Fingerprint>, String> {
        let images = images::for_targets(&program.source, self.targets)
            .map_err(|error| format!("{}: {error}", program.name))?;
        let write = |(&target, image): (&Target, &Vec<u8>)| {
            self.put(&file_name(&program.name, target), image).map(|()| Fingerprint::of(image))
        };
        self.targets.iter().zip(&images).map(write).collect()
    }

    /// Writes one file of the folder.
    ///
    /// # Errors
    /// If that fails.
    pub fn put(&self, name: &str, bytes: &[u8]) -> Result<(), String> {
        let path = self.folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(self.folder))
            .and_then(|()| fs::write(&path, bytes))
            .map_err(|cause| format!("cannot write {}: {cause}", path.display()))
    }
}

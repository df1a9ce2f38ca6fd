//! The shared library that cudarc finds in place of NVIDIA's. It forwards each call to the simulator, which is linked
//! into the program itself. The build script compiles this file, and the simulator embeds the result.

#![no_std]
#![allow(non_snake_case)]

use core::ffi::c_char;
use core::sync::atomic::{AtomicPtr, Ordering};

const ERROR_NOT_INITIALIZED: u32 = 3;

macro_rules! calls {
    ($($name:ident($($argument:ident: $type:ty),*) => $body:expr;)*) => {
        #[repr(C)]
        pub struct Table {
            $($name: unsafe extern "C" fn($($type),*) -> u32,)*
        }

        $(
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
                // SAFETY: the table is a static of the simulator, and the caller keeps the driver's contract.
                unsafe {
                    match TABLE.load(Ordering::Acquire).as_ref() {
                        Some(table) => (table.$name)($($argument),*),
                        None => ERROR_NOT_INITIALIZED,
                    }
                }
            }
        )*
    };
}

include!("../src/driver/calls.rs");

static TABLE: AtomicPtr<Table> = AtomicPtr::new(core::ptr::null_mut());

#[unsafe(no_mangle)]
pub extern "C" fn opsmith_sim_connect(table: *mut Table) {
    TABLE.store(table, Ordering::Release);
}

/// Required of a library without `std`, though nothing here can panic.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

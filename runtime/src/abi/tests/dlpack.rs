//! Calls with the tensors and the allocators that dlpack.h allows, and with those that it does not.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;

use crate::abi::layout::*;
use crate::abi::owned::Owned;
use crate::abi::value::{Value, slice};
use crate::abi::{Environment, Export, Function, Library, RawCall, last_error};
use crate::{DType, Device, DynTensor, op};

#[op]
fn same<T: Element>(x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| x[g])
}

#[op]
fn toggle(flags: &mut Tensor<bool, [G]>) {
    flags = tensor(|g: G| !flags[g]);
}

#[op]
fn flush(pending: &mut Tensor<u8, N>, done: &mut Tensor<u8, N>, last: Tensor<u8, M>) {
    done = scatter_add(pending, |m: M| ([0], last[m]));
    pending = tensor(|_: N| 0);
}

const TYPES: u128 = 1 << DType::U8 as u8 | 1 << DType::Bool as u8;
static LIBRARY: Library = Library {
    name: "tests",
    ops: &[
        Export { op: same::narrowed::<TYPES>, mask: TYPES },
        Export { op: toggle::narrowed::<TYPES>, mask: TYPES },
        Export { op: flush::narrowed::<TYPES>, mask: TYPES },
    ],
};
const SAME: usize = 0;
const TOGGLE: usize = 1;
const FLUSH: usize = 2;

fn over(data: &mut [u8], dtype: DType, shape: &'static [i64]) -> DlTensor {
    DlTensor {
        data: data.as_mut_ptr().cast(),
        device: DlDevice::CPU,
        rank: shape.len() as i32,
        data_type: DataType::of(dtype),
        shape: shape.as_ptr(),
        strides: ptr::null(),
        byte_offset: 0,
    }
}

fn call(op: usize, tensors: &[DlTensor], allocator: Option<Allocator>) -> Result<Owned, String> {
    let environment = Environment { allocator, ..Environment::on(ptr::null_mut(), false) };
    let mut result = Owned::NONE;
    // SAFETY: each test keeps its memory through the call, and the error is read before the next.
    unsafe {
        let values: Vec<_> = tensors.iter().map(|tensor| Owned::borrowing(tensor)).collect();
        let (arguments, count) = (values.as_ptr().cast(), values.len() as i32);
        let raw = RawCall { handle: &environment, arguments, count, result: &mut result.0 };
        match LIBRARY.function(op, Function::Plain).call(raw) {
            0 => Ok(result),
            _ => Err((*last_error()).to_error("").to_string()),
        }
    }
}

fn described(result: &Owned) -> &DlTensor {
    let Value::Tensor(tensor) = result.value() else { panic!("not a tensor") };
    tensor
}

fn bytes(result: &Owned) -> Vec<u8> {
    // SAFETY: the result outlives the tensor.
    let tensor = unsafe { described(result).share(&Device::cpu(), None, false) };
    tensor.as_ref().map(DynTensor::host_bytes).unwrap().to_vec()
}

#[track_caller]
fn assert_refused(result: Result<Owned, String>, words: &str) {
    let message = result.err().expect("the call was not refused");
    assert!(message.contains(words), "{message}");
}

#[test]
fn strides_and_the_offset_are_followed_and_a_result_has_strides() {
    let mut data = [0, 1, 2, 3, 4, 5];
    let dense = over(&mut data, DType::U8, &[2, 3]);
    assert_eq!(bytes(&call(SAME, &[dense], None).unwrap()), [0, 1, 2, 3, 4, 5]);
    let turned = DlTensor { strides: const { &[-1, 2] }.as_ptr(), byte_offset: 1, ..dense };
    let result = call(SAME, &[turned], None).unwrap();
    assert_eq!(bytes(&result), [1, 3, 5, 0, 2, 4]);
    let DlTensor { strides, byte_offset, .. } = *described(&result);
    // SAFETY: the result has two axes.
    assert_eq!((unsafe { slice(strides, 2) }, byte_offset), (&[3, 1][..], 0));
    let scalar = DlTensor { rank: 0, shape: ptr::null(), byte_offset: 4, ..dense };
    assert_eq!(bytes(&call(SAME, &[scalar], None).unwrap()), [4]);
}

#[test]
fn only_an_empty_tensor_has_null_data() {
    let null = |shape| DlTensor { data: ptr::null_mut(), ..over(&mut [], DType::U8, shape) };
    assert!(described(&call(SAME, &[null(&[3, 0])], None).unwrap()).data.is_null());
    for byte_offset in [0, 64] {
        let tensor = DlTensor { byte_offset, ..null(&[3]) };
        assert_refused(call(SAME, &[tensor], None), "can lie at the address 0x0");
    }
}

#[test]
fn lanes_and_packed_bits_are_refused() {
    let mut data = [0; 4];
    let typed = |code, bits, lanes, tensor| DlTensor {
        data_type: DataType { code, bits, lanes },
        ..tensor
    };
    let tensor = over(&mut data, DType::U8, &[1]);
    assert_refused(call(SAME, &[typed(1, 8, 4, tensor)], None), "of 4 by 8 bits");
    assert_refused(call(SAME, &[typed(6, 1, 1, tensor)], None), "of 1 by 1 bits");
}

#[test]
fn any_byte_but_zero_is_true() {
    let mut data = [0, 2, 255, 1];
    let result = call(SAME, &[over(&mut data, DType::Bool, &[4])], None).unwrap();
    assert_eq!((bytes(&result), data), (vec![0, 1, 1, 1], [0, 2, 255, 1]));
    call(TOGGLE, &[over(&mut data, DType::Bool, &[4])], None).unwrap();
    assert_eq!(data, [1, 0, 0, 0]);
}

#[test]
fn overlapping_windows_are_not_written() {
    let mut data = [0; 6];
    let dense = over(&mut data, DType::Bool, &[2, 2]);
    let strided = |strides: &'static [i64]| [DlTensor { strides: strides.as_ptr(), ..dense }];
    assert_refused(call(TOGGLE, &strided(&[1, 1]), None), "may share an element");
    call(TOGGLE, &strided(&[2, 3]), None).unwrap();
    assert_eq!(data, [1, 0, 1, 1, 0, 1]);
}

#[test]
fn a_new_value_may_be_computed_in_another_mutable_tensor() {
    let mut data = [[1, 2], [3, 4], [10, 20]];
    call(FLUSH, &data.each_mut().map(|it| over(it, DType::U8, &[2])), None).unwrap();
    assert_eq!(data, [[0, 0], [31, 2], [10, 20]]);
}

#[repr(C, align(16))]
struct Gift([u8; 32], ManagedTensor);

thread_local! {
    /// What `allocate` does to a tensor before it hands it over.
    static SPOIL: Cell<fn(&mut ManagedTensor)> = const { Cell::new(|_| ()) };
    static LIVE: Cell<usize> = const { Cell::new(0) };
}

unsafe extern "C" fn delete(managed: *mut ManagedTensor) {
    LIVE.set(LIVE.get() - 1);
    // SAFETY: the context is the box that `allocate` made.
    drop(unsafe { Box::from_raw((*managed).context.cast::<Gift>()) });
}

unsafe extern "C" fn allocate(
    prototype: *mut DlTensor,
    made: *mut *mut ManagedTensor,
    _: *mut c_void,
    _: SetError,
) -> c_int {
    LIVE.set(LIVE.get() + 1);
    // SAFETY: the library passes a prototype, and a place for the result.
    unsafe {
        let (context, tensor) = (ptr::null_mut(), *prototype);
        let managed =
            ManagedTensor { version: [1, 99], context, deleter: Some(delete), flags: 0, tensor };
        let gift = Box::into_raw(Box::new(Gift([0; 32], managed)));
        ((*gift).1.context, (*gift).1.tensor.data) = (gift.cast(), gift.cast());
        SPOIL.get()(&mut (*gift).1);
        *made = &raw mut (*gift).1;
    }
    0
}

#[test]
fn an_allocation_is_checked_and_always_deleted() {
    let mut data = [7, 8];
    let x = [over(&mut data, DType::U8, &[2])];
    let allocated = |spoil| {
        SPOIL.set(spoil);
        call(SAME, &x, Some(allocate))
    };
    let result = allocated(|it| it.tensor.byte_offset = 16).unwrap();
    assert_eq!((bytes(&result), LIVE.get()), (vec![7, 8], 1));
    drop(result);
    assert_refused(allocated(|it| it.version = [2, 0]), "a tensor of DLPack 2.0");
    assert_refused(allocated(|it| it.flags = ManagedTensor::READ_ONLY), "a read-only tensor");
    assert_refused(allocated(|it| it.tensor.byte_offset = 4), "not a multiple of 16");
    assert_refused(allocated(|it| it.tensor.data = ptr::null_mut()), "with no data");
    assert_eq!(LIVE.get(), 0);
}

mod dlpack;

use std::mem::{discriminant, offset_of};
use std::ptr;

use super::layout::*;
use super::owned::Owned;
use super::value::Value;
use super::xla;
use super::{Environment, RawCall, last_error};
use crate::{DType, Device, DynTensor, Error, Report};

/// The numbers are those of dlpack.h 1.4, TVM-FFI 0.1's c_api.h and XLA's c_api.h 0.3.
#[cfg(target_pointer_width = "64")]
#[test]
fn the_structs_are_laid_out_as_in_the_c_headers() {
    assert_eq!(
        [size_of::<Any>(), offset_of!(Any, small_length), offset_of!(Any, payload)],
        [16, 4, 8]
    );
    assert_eq!(
        [size_of::<Header>(), offset_of!(Header, kind), offset_of!(Header, deleter)],
        [24, 8, 16]
    );
    assert_eq!(
        [size_of::<Bytes>(), size_of::<Sequence>(), offset_of!(Sequence, size)],
        [16, 32, 8]
    );
    let tensor = [
        offset_of!(DlTensor, device),
        offset_of!(DlTensor, rank),
        offset_of!(DlTensor, data_type),
        offset_of!(DlTensor, shape),
        offset_of!(DlTensor, strides),
        offset_of!(DlTensor, byte_offset),
        size_of::<DlTensor>(),
    ];
    assert_eq!(tensor, [8, 16, 20, 24, 32, 40, 48]);
    assert_eq!([offset_of!(ManagedTensor, deleter), offset_of!(ManagedTensor, tensor)], [16, 32]);
    assert_eq!(size_of::<Environment>(), 32);

    assert_eq!(size_of::<xla::XlaFrame>(), 168);
    assert_eq!(size_of::<xla::Versioned<xla::Api>>(), 192);
    assert_eq!(size_of::<xla::Versioned<xla::Buffer>>(), 48);
    assert_eq!([offset_of!(xla::Extension, metadata), offset_of!(xla::Metadata, traits)], [24, 32]);
}

#[test]
fn an_object_lives_as_long_as_a_reference() {
    let tensor = DynTensor::from_bytes(&[1, 2], DType::U8, &[2], &Device::cpu()).unwrap();
    let array = Owned::array([Owned::text("a"), Owned::tensor(tensor.clone())]);
    let Value::Array([text, item]) = array.value() else { panic!("not an array of two") };
    assert!(matches!(text.value(), Value::Text("a")));
    let item = Owned::retain(item);
    drop(array);
    assert!(!tensor.storage.is_unique());
    assert!(matches!(item.value(), Value::Tensor(it) if it.shape().unwrap()[..] == [2]));
    drop(item);
    assert!(tensor.storage.is_unique());
}

#[test]
fn a_panic_becomes_an_error() {
    let mut result = Any::NONE;
    let raw =
        RawCall { handle: ptr::null(), arguments: ptr::null(), count: 0, result: &mut result };
    // SAFETY: there are no arguments, and the error is read before another is made.
    let error = unsafe {
        assert_eq!(raw.serve(|_, _| panic!("on purpose")), -1);
        (*last_error()).to_error("op")
    };
    assert!(matches!(error, Error::Internal(_)), "{error}");
    assert!(error.to_string().contains("the library panicked: on purpose"));
}

#[test]
fn an_error_keeps_its_kind_and_its_parts() {
    let report = || Report::new("index 7 is outside").about("x");
    let sent = |error: &Error| {
        super::error::publish(error, false);
        // SAFETY: it has just been published.
        unsafe { (*last_error()).to_error("op") }
    };
    let error = sent(&Error::Index { index: 7, size: 3, report: report() });
    assert!(matches!(error, Error::Index { index: 7, size: 3, .. }));
    assert_eq!(error.report().argument(), Some("x"));
    use Error::{Argument, Arithmetic, Empty, File, Gradient, OutOfMemory, Shape, Type};
    for kind in
        [Shape, Empty, Argument, Arithmetic, Type, Error::Device, OutOfMemory, Gradient, File]
    {
        assert_eq!(discriminant(&sent(&kind(report()))), discriminant(&kind(report())));
    }
    assert_eq!(super::error::c_string("a\0b").as_c_str(), c"a\\0b");
}

#[test]
fn words_spell_values() {
    let spell = |text: &str| {
        // SAFETY: there are no operands.
        let values = unsafe { xla::spelled(&mut text.split(' '), &mut [].iter(), 0) };
        values.map(|all| all.iter().map(|it| it.value().describe()).collect::<Vec<_>>().join("|"))
    };
    let all = spell("none true -1 1e-05 -inf f16 [ [ f32 2 ] ]").unwrap();
    assert_eq!(all, "none|true|-1|1e-5|-inf|`f16`|an array of 1");
    for malformed in ["[", "]", "[ [ [ ] ] ]", "*"] {
        assert!(spell(malformed).is_err(), "{malformed}");
    }
}

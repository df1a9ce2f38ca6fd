//! The reader of manifests, on one that the first version wrote and on damaged forms of that.

use opsmith_bundle::__private::{Manifest, interface, seal};
use opsmith_runtime::__private::interface::{ParamKind, Passing, TypeRef};
use opsmith_runtime::DType;

/// Every later version must still read it, so it is never written again.
const FIRST: &str = include_str!("fixtures/manifest-1.json");

#[test]
fn the_first_format_still_opens() {
    let manifest = Manifest::parse(FIRST.as_bytes()).unwrap();
    assert_eq!((manifest.name.as_str(), manifest.library.as_str()), ("sample", "libsample.so"));
    let ops: Vec<_> = manifest.ops.iter().map(|op| interface(op).unwrap()).collect();
    let names =
        ["times", "shares", "lookup", "positives", "chain", "every_nth", "convert", "descend"];
    assert!(ops.iter().map(|op| op.name).eq(names));
    assert_eq!(ops[0].type_params[0].allowed, [DType::F16, DType::F32]);
    assert_eq!(ops[1].params[1].tensor().unwrap().passing, Passing::Optional);
    assert_eq!(ops[2].axes[0].name, "r");
    assert!(matches!(ops[5].params[1].kind, ParamKind::Scalar { ty: None, length: Some(2) }));
    assert_eq!(ops[7].outputs[0].updates, Some(0));
}

#[test]
fn any_altered_or_missing_byte_is_refused() {
    let whole = FIRST.as_bytes();
    for at in (0..whole.len()).step_by(7).chain(whole.len() - 30..whole.len()) {
        let mut altered = whole.to_vec();
        altered[at] ^= 1 << (at % 8);
        assert!(Manifest::parse(&altered).is_err(), "byte {at} altered");
        assert!(Manifest::parse(&whole[..at]).is_err(), "cut at {at}");
    }
}

#[test]
fn no_file_may_lie_outside_the_bundle() {
    let members = &FIRST[..FIRST.rfind("\"crc32\"").unwrap()];
    for name in ["../libsample.so", "/lib/libsample.so"] {
        let refusal = Manifest::parse(seal(&members.replace("libsample.so", name)).as_bytes());
        assert!(refusal.unwrap_err().ends_with("is not inside the bundle"));
    }
}

/// Mutations get a right checksum, so that they reach the code behind it.
#[test]
fn mutations_are_refused_or_make_sense() {
    let members = &FIRST[..FIRST.rfind("\"crc32\"").unwrap()];
    let words: Vec<_> = members.split_inclusive([',', ':', '[', '{']).collect();
    let deep = "[".repeat(500);
    let odd =
        ["null,", "-1,", "7,", "1e99,", "18446744073709551615,", "\"\",", "[],", "{},", "", &deep];
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % limit
    };
    let [mut refused, mut senseless, mut accepted] = [0; 3];
    for _ in 0..5000 {
        let mut words = words.clone();
        for _ in 0..=below(2) {
            let at = below(words.len());
            words[at] =
                if below(2) == 0 { odd[below(odd.len())] } else { words[below(words.len())] };
        }
        let Ok(manifest) = Manifest::parse(seal(&words.concat()).as_bytes()) else {
            refused += 1;
            continue;
        };
        for op in &manifest.ops {
            let Ok(op) = interface(op) else {
                senseless += 1;
                continue;
            };
            let is_known = |ty| !matches!(ty, TypeRef::Param(at) if at >= op.type_params.len());
            assert!(op.tensors().all(|(_, tensor)| is_known(tensor.ty)));
            assert!(
                op.outputs.iter().all(|it| is_known(it.ty) && it.updates < Some(op.params.len()))
            );
        }
        accepted += 1;
    }
    assert!(refused > 1000 && senseless > 5 && accepted > 100, "{refused} {senseless} {accepted}");
}

//! Safetensors files.

use std::fs;

use opsmith::safetensors::Tensors;
use opsmith::{DType, Device, DynTensor, Error, Rank1, Rank2, Result, Tensor, s};

use crate::{devices, refusal};

fn file(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

#[test]
fn every_type_layout_and_device_comes_back() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("all.safetensors");
    for device in devices() {
        let matrix = Tensor::<f32, _>::arange(6, &device)?.reshape([2, 3])?.tracked();
        let mut saved = Tensors::new();
        saved.insert("transposed", matrix.transpose(0, 1)?);
        saved.insert("row", matrix.slice(s![1])?);
        saved.insert("scalar", matrix.slice(s![1, 2])?);
        saved.insert("empty", matrix.slice(s![0..0])?);
        for &dtype in DType::ALL {
            let bytes = [1, 0, 1].repeat(dtype.size());
            saved.insert(dtype.name(), DynTensor::from_bytes(&bytes, dtype, &[3], &device)?);
        }
        saved.insert_metadata("epoch", "7");
        saved.save(&path)?;
        assert_eq!(fs::read(&path).unwrap(), saved.to_bytes()?);

        let loaded = Tensors::load(&path, &device)?;
        assert_eq!((loaded.iter().len(), loaded.get_metadata("epoch")), (12, Some("7")));
        assert!(loaded.metadata().eq([("epoch", "7")]));
        for ((name, got), (_, want)) in loaded.iter().zip(saved.iter()) {
            assert_eq!((got.dtype(), got.shape()), (want.dtype(), want.shape()), "{name}");
            assert_eq!((got.to_bytes()?, got.device()), (want.to_bytes()?, &device), "{name}");
        }
        let transposed: Tensor<f32, Rank2> = loaded.get("transposed")?;
        assert_eq!(transposed.to_vec()?, [0.0, 3.0, 1.0, 4.0, 2.0, 5.0]);
    }
    Ok(())
}

#[test]
fn a_wrong_name_type_or_rank_is_named() -> Result<()> {
    let bytes = file(r#"{"w":{"dtype":"U8","shape":[2],"data_offsets":[0,2]}}"#, &[4, 5]);
    let tensors = Tensors::from_bytes(&bytes, &Device::cpu())?;
    assert_eq!(tensors.get::<u8, Rank1>("w")?.to_vec()?, [4, 5]);
    let missing = refusal(tensors.get::<u8, Rank1>("bias"));
    assert_eq!(missing, "Tensors::get: there is no tensor `bias`; there are `w`");
    assert!(refusal(tensors.get::<u8, Rank1>("W")).ends_with("did you mean `w`?"));
    let wrong_type = refusal(tensors.get::<f32, Rank1>("w"));
    assert_eq!(wrong_type, "Tensors::get: cannot take `w`: the tensor holds u8, not f32");
    assert!(refusal(tensors.get::<u8, Rank2>("w")).ends_with("shape [2], not rank 2"));
    Ok(())
}

#[test]
fn a_damaged_file_is_refused() {
    let cpu = Device::cpu();
    let whole = file(r#"{"w":{"dtype":"U16","shape":[1],"data_offsets":[0,2]}}"#, &[4, 5]);
    for length in 0..whole.len() {
        assert!(matches!(Tensors::from_bytes(&whole[..length], &cpu), Err(Error::File(_))));
    }
    for other_kind in [&b"x,y\n1,2\n3,4\n"[..], b"PK\x03\x04\0\0\0\0data.pkl", &file("[]", &[])] {
        let message = refusal(Tensors::from_bytes(other_kind, &cpu));
        assert!(message.contains("is not a whole safetensors file: "), "{message}");
    }
    let foreign = refusal(Tensors::from_bytes(&whole, &cpu));
    assert!(foreign.contains("cannot load `w` from the data: its type is U16"), "{foreign}");
    assert!(refusal(Tensors::load("absent", &cpu)).contains("cannot read absent"));
    assert!(refusal(Tensors::load(".", &cpu)).contains("cannot read ."));
}

#[test]
fn a_failed_save_leaves_the_old_file_and_no_other() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model");
    fs::write(&path, "earlier").unwrap();
    let x = Tensor::scalar(1_i64, &Device::cpu())?;
    assert!(refusal(Tensors::from_iter([("__metadata__", &x)]).save(&path)).contains("keeps"));
    let tensors = Tensors::from_iter([("x", &x)]);
    assert!(refusal(tensors.save(folder.path())).contains("cannot write"));
    assert!(refusal(tensors.save(path.join("inside"))).contains("cannot write"));
    assert_eq!(fs::read(&path).unwrap(), b"earlier");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_save_heeds_and_keeps_the_old_permissions() -> Result<()> {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model");
    let set_mode = |mode| fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
    fs::write(&path, "earlier").unwrap();
    set_mode(0o444);
    assert!(refusal(Tensors::new().save(&path)).ends_with("the file is read-only"));
    assert_eq!(fs::read(&path).unwrap(), b"earlier");
    set_mode(0o600);
    Tensors::new().save(&path)?;
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    Ok(())
}

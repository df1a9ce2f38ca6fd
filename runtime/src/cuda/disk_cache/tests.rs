use super::*;

fn fresh() -> (tempfile::TempDir, DiskCache) {
    let root = tempfile::tempdir().unwrap();
    let cache = DiskCache::new(root.path().join("not/yet/made"), DEFAULT_LIMIT);
    (root, cache)
}

#[test]
fn entries_come_back_by_key() {
    let (_root, cache) = fresh();
    assert_eq!(cache.get("a"), None);
    cache.put("a", b"first").unwrap();
    cache.put("b", b"second").unwrap();
    cache.check_writable().unwrap();
    assert_eq!(cache.get("a").unwrap(), b"first");
    assert_eq!(cache.get("b").unwrap(), b"second");
    assert_eq!(fs::read_dir(cache.folder()).unwrap().count(), 2);
}

/// The file is in the format of version 0.1, and is never to be made again.
#[test]
fn an_entry_of_the_first_format_still_opens() {
    let (_root, cache) = fresh();
    fs::create_dir_all(cache.folder()).unwrap();
    let file = cache.folder().join("693c28f190d421c5d7c367024f1c4ecf.kernel");
    fs::write(file, include_bytes!("format-1.kernel")).unwrap();
    let key = "nvrtc 13.0\n--gpu-architecture=compute_90\nextern \"C\" __global__ void idle() {}";
    let image = ".version 9.0\n.target sm_90\n.address_size 64\n.visible .entry idle() { ret; }\n";
    assert_eq!(cache.get(key).unwrap(), image.as_bytes());
}

fn age(path: PathBuf, seconds: u64) {
    let file = fs::File::options().append(true).create(true).open(path).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(seconds)).unwrap();
}

#[test]
fn the_entries_stay_within_the_limit_and_those_in_use_stay_longest() {
    let root = tempfile::tempdir().unwrap();
    let cache = DiskCache::new(root.path().into(), 20_000);
    for round in 0..60 {
        cache.put(&round.to_string(), &[0; 1000]).unwrap();
        age(cache.path(&round.to_string()), 1000 - round);
        assert!(cache.get("0").is_some());
        let files = fs::read_dir(root.path()).unwrap();
        let total: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
        assert!(total <= 20_000, "{total} bytes");
    }
    assert!((1..40).all(|round| cache.get(&round.to_string()).is_none()));
    assert!((46..60).all(|round| cache.get(&round.to_string()).is_some()));
}

#[test]
fn trimming_removes_abandoned_drafts_and_nothing_of_anyone_elses() {
    let root = tempfile::tempdir().unwrap();
    let kept = [("1-0-2f.draft", 10), ("letter.draft", 9999), ("linux.kernel", 9999)];
    for (name, seconds) in kept.into_iter().chain([("1-1-2f.draft", 9999)]) {
        age(root.path().join(name), seconds);
    }
    DiskCache::new(root.path().into(), 0).put("key", b"image").unwrap();
    assert!(kept.iter().all(|(name, _)| root.path().join(name).exists()));
    assert_eq!(fs::read_dir(root.path()).unwrap().count(), kept.len());
}

#[test]
fn the_hash_is_fnv_1a() {
    assert_eq!(hash(b"a"), 0xd228cb696f1a8caf78912b704e4a8964);
}

#[test]
fn any_altered_or_missing_byte_is_a_miss() {
    let entry = encode("key", b"image");
    assert_eq!(decode(&entry, "key"), Some(&b"image"[..]));
    for at in 0..entry.len() {
        let mut altered = entry.clone();
        altered[at] ^= 2;
        assert_eq!(decode(&altered, "key"), None, "byte {at} altered");
        assert_eq!(decode(&entry[..at], "key"), None, "cut at {at}");
    }
}

#[test]
fn another_keys_entry_is_a_miss() {
    assert_eq!(decode(&encode("key", b"image"), "kez"), None);
    assert_eq!(decode(&encode("key", b"image"), "ke"), None);
}

#[test]
fn a_corrupt_entry_is_replaced() {
    let (_root, cache) = fresh();
    cache.put("key", b"image").unwrap();
    fs::write(cache.path("key"), b"rubbish").unwrap();
    assert_eq!(cache.get("key"), None);
    cache.put("key", b"image").unwrap();
    assert_eq!(cache.get("key").unwrap(), b"image");
}

#[test]
fn a_failed_write_is_an_error_and_leaves_nothing() {
    let (root, cache) = fresh();
    fs::create_dir_all(cache.path("key")).unwrap();
    assert!(cache.put("key", b"image").is_err());
    assert_eq!(fs::read_dir(cache.folder()).unwrap().count(), 1);

    fs::write(root.path().join("file"), b"").unwrap();
    let blocked = DiskCache::new(root.path().join("file/cache"), DEFAULT_LIMIT);
    assert!(blocked.put("key", b"image").is_err() && blocked.check_writable().is_err());
    assert_eq!(blocked.get("key"), None);
}

/// Starts copies of itself, which all rewrite and read one entry.
#[test]
fn racing_processes_always_read_a_whole_entry() {
    const SHARED_FOLDER: &str = "OPSMITH_TEST_RACED_CACHE";
    if let Some(folder) = env::var_os(SHARED_FOLDER) {
        let cache = DiskCache::new(folder.into(), DEFAULT_LIMIT);
        for round in 0..40 {
            cache.put("key", &[round; 100_000]).unwrap();
            let image = cache.get("key").expect("the entry is never half written");
            assert_eq!(image, [image[0]; 100_000]);
        }
        return;
    }
    let (_root, cache) = fresh();
    let start = |_| {
        process::Command::new(env::current_exe().unwrap())
            .arg("racing_processes_always_read_a_whole_entry")
            .env(SHARED_FOLDER, cache.folder())
            .stdout(process::Stdio::null())
            .spawn()
            .unwrap()
    };
    for mut child in [(); 3].map(start) {
        assert!(child.wait().unwrap().success());
    }
    assert_eq!(fs::read_dir(cache.folder()).unwrap().count(), 1);
}

#[cfg(target_os = "linux")]
#[test]
fn the_variable_beats_the_platforms_folder() {
    let all = [("OPSMITH_CACHE_DIR", "/own"), ("XDG_CACHE_HOME", "/xdg"), ("HOME", "/home")];
    let with = |set: &[(&str, &str)]| {
        locate(|name| set.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into()))
    };
    assert_eq!(with(&all), Some("/own".into()));
    assert_eq!(with(&all[1..]), Some("/xdg/opsmith".into()));
    assert_eq!(with(&all[2..]), Some("/home/.cache/opsmith".into()));
    assert_eq!(with(&[("OPSMITH_CACHE_DIR", "")]), None);
}

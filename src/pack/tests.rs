use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::json;
use tar::{EntryType, Header};

use super::*;

static PACKED: LazyLock<(Vec<TreeEntry>, Vec<u8>)> = LazyLock::new(packed);

/// The files of a cohort whose names are hard on tar, and its pack.
fn packed() -> (Vec<TreeEntry>, Vec<u8>) {
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().join("in");
    let long = "é".repeat(70);
    fs::create_dir_all(root.join("steps/empty")).unwrap();
    fs::write(root.join("plan.json"), "{}").unwrap();
    fs::write(root.join("steps").join(&long), "x".repeat(600)).unwrap();
    fs::write(root.join("steps/line\nbreak"), "").unwrap();
    symlink("./a//b/../", root.join("steps/untidy")).unwrap();
    symlink(format!(".//{long}"), root.join("steps/far")).unwrap();
    let mut artifacts = BTreeMap::new();
    for TreeEntry { path, is } in files_in(&root) {
        let (sha256, bytes, link) = match is {
            Content::Link(target) => (Digest::of(&target), target.len() as u64, Some(target)),
            Content::File(blob) | Content::Executable(blob) => (blob.sha256, blob.bytes, None),
            Content::EmptyDirectory => continue,
        };
        let artifact = Artifact { sha256, bytes, role: ArtifactRole::Step, task: "t".into(), link };
        artifacts.insert(path, artifact);
    }
    let provenance = json!({
        "schema": 1, "name": "n", "status": "complete", "qualification": "diagnostic",
        "audit_passed": true, "verdicts": {}, "started": "", "finished": "", "overrides": [],
        "runner": {"name": "", "version": ""}, "executor": "local", "environment": {},
        "host": {"id": Digest::of(""), "os": "", "kernel": "", "arch": "", "cpu": "", "cpus": 1,
                 "memory_bytes": 1, "virtualized": false},
        "nodes": [], "tools": [], "sources": [], "tasks": [], "artifacts": artifacts,
    });
    fs::write(root.join(PROVENANCE), provenance.to_string()).unwrap();
    pack(
        &Cohort::at(&root).unwrap(),
        Omit::default(),
        Secrets::Allow,
        Tools::None,
        &dir.path().join("pack"),
    )
    .unwrap();
    let bytes = fs::read(dir.path().join("pack")).unwrap();
    (files_in(&root), bytes)
}

fn files_in(dir: &Path) -> Vec<TreeEntry> {
    tree::snapshot(dir, |_, _| false).unwrap()
}

/// The files that `bytes` unpack to, if any. Asserts that nothing changes beside the target.
fn unpacked(bytes: &[u8]) -> Option<Vec<TreeEntry>> {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    let (pack, out) = (dir.join("pack"), dir.join("out"));
    fs::write(&pack, bytes).unwrap();
    let before = files_in(dir);
    let result = unpack(&pack, Expansion::default(), &out);
    assert_eq!(tree::snapshot(dir, |path, _| path == "out").unwrap(), before);
    if let Err(error) = &result {
        assert!(
            oneknob_format::error::Error::of(error).code == oneknob_format::error::Code::Audit
                && !out.exists(),
            "{error:#}"
        );
    }
    result.ok().map(|_| files_in(&out))
}

/// A tar with any names at all, which the tar crate would refuse to write.
fn raw_tar(entries: &[(EntryType, String, String)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (kind, name, target) in entries {
        let mut header = Header::new_gnu();
        let data: &[u8] = if kind.is_file() { b"written" } else { b"" };
        header.set_entry_type(*kind);
        header.set_mode(0o644);
        header.set_size(data.len() as u64);
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_cksum();
        tar.append(&header, data).unwrap();
    }
    tar.into_inner().unwrap()
}

#[test]
fn awkward_names_and_targets_come_back_exactly() {
    assert_eq!(unpacked(&PACKED.1).unwrap(), PACKED.0);
}

fn name() -> impl Strategy<Value = String> {
    let parts = select(&["a", "a", "a", "b", "b", "b", "kept", ".", ".."][..]);
    prop::collection::vec(parts, 1..3).prop_map(|parts| parts.join("/"))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: std::env::var("PROPTEST_CASES").map_or(128, |cases| cases.parse().unwrap()),
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_mutated_pack_is_refused_or_gives_the_same_cohort(at: Index, byte: u8, cut: bool) {
        let mut bytes = PACKED.1.clone();
        let at = at.index(bytes.len());
        if cut { bytes.truncate(at) } else { bytes[at] = byte }
        if let Some(files) = unpacked(&bytes) {
            prop_assert_eq!(&files, &PACKED.0);
        }
    }

    /// Checksums are made right again, so that the damage reaches the code behind them.
    #[test]
    fn mutated_headers_never_panic_or_write_outside(edits: [(Index, Index, u8); 2]) {
        let mut tar = zstd::decode_all(&PACKED.1[..]).unwrap();
        let mut headers: Vec<_> = tar.chunks_mut(512).collect();
        headers.retain(|block| block[257..].starts_with(b"ustar"));
        for (which, at, byte) in edits {
            let block = which.get_mut(&mut headers);
            block[at.index(257)] = byte;
            let mut header = Header::from_byte_slice(block).clone();
            header.set_cksum();
            block.copy_from_slice(header.as_bytes());
        }
        unpacked(&tar);
    }

    #[test]
    fn no_mix_of_links_and_names_leads_out(entries in prop::collection::vec((
        select(&[EntryType::Regular, EntryType::Symlink, EntryType::Link, EntryType::Directory][..]),
        name(),
        select(&["..", "../kept", "a", "b", "."][..]).prop_map(String::from),
    ), 1..5)) {
        let dir = tempfile::tempdir().unwrap();
        let out = dir.path().join("1/2/3/4/5/6/7/8/out");
        fs::create_dir_all(&out).unwrap();
        fs::write(out.join("../kept"), "kept").unwrap();
        let outside = || tree::snapshot(dir.path(), |path, _| path.ends_with("8/out")).unwrap();
        let before = outside();
        let mut packed = tempfile::tempfile().unwrap();
        io::Write::write_all(&mut packed, &raw_tar(&entries)).unwrap();
        if let Ok(listed) = extract(&packed, Expansion::default(), HardLinks::Links, &out) {
            prop_assert_eq!(listed.files, files_in(&out));
        }
        prop_assert_eq!(outside(), before);
    }
}

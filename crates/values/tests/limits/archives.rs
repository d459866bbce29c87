//! Artifacts that must not be unpacked.

use flux_sops_values::Error;
use flux_sops_values::archive::Snapshot;
use flux_sops_values::paths::Root;
use flux_sops_values::pipeline::ValuesFile;
use tar::EntryType;

use crate::{VALID, archive, assert_refused, gzip, header};

fn find(gzipped: &[u8]) -> Result<ValuesFile, Error> {
    let listed = "a.yaml".to_owned();
    Root::Source.find(
        &listed,
        &Snapshot::wanting(&Root::Source, [&listed]).read(&Root::Source, gzipped)?,
    )
}

/// An entry of zeros. Gzip members can be joined, so one megabyte is compressed once.
fn zeros(name: &str, kind: EntryType, mebibytes: usize) -> Vec<u8> {
    [
        gzip(header(name, kind, (mebibytes as u64) << 20).as_bytes()),
        gzip(&vec![0; 1 << 20]).repeat(mebibytes),
    ]
    .concat()
}

#[test]
fn gzip_bomb_in_one_entry() {
    assert_refused(
        find(&zeros("b", EntryType::Regular, 4096)),
        "unpacks to more than 1 GiB",
    );
}

#[test]
fn gzip_bomb_in_many_entries() {
    assert_refused(
        find(&zeros("b", EntryType::Regular, 8).repeat(512)),
        "unpacks to more than 1 GiB",
    );
}

#[test]
fn gzip_bomb_in_a_header() {
    for kind in [EntryType::GNULongName, EntryType::XHeader] {
        assert_refused(find(&zeros("b", kind, 900)), "header is larger than 1 MiB");
    }
}

#[test]
fn gzip_bomb_of_empty_files() {
    let thousand = gzip(&header("b", EntryType::Regular, 0).as_bytes().repeat(1000));
    assert_refused(find(&thousand.repeat(2000)), "more than 250000 entries");
}

#[test]
fn oversized_listed_file() {
    assert_refused(
        find(&zeros("a.yaml", EntryType::Regular, 17)),
        "a.yaml: limit exceeded: the file is larger than 16",
    );
}

#[test]
fn listed_file_that_is_a_link() {
    for kind in [EntryType::Symlink, EntryType::Link] {
        let mut builder = tar::Builder::new(Vec::new());
        builder
            .append(&header("b.yaml", EntryType::Regular, 4), &b"a: 1"[..])
            .unwrap();
        builder
            .append_link(&mut header("", kind, 0), "a.yaml", "b.yaml")
            .unwrap();
        assert_refused(
            find(&gzip(&builder.into_inner().unwrap())),
            "a.yaml: it is a link",
        );
    }
}

#[test]
fn listed_file_that_appears_twice() {
    let file = VALID.as_bytes();
    assert_eq!(
        &*find(&archive(&[("./a.yaml", file)])).unwrap().content,
        file
    );
    for again in ["a.yaml", "./a.yaml", "/a.yaml"] {
        assert_refused(
            find(&archive(&[("a.yaml", file), (again, file)])),
            "a.yaml: it appears twice",
        );
    }
}

#[test]
fn entry_that_climbs() {
    assert_refused(
        find(&archive(&[("b/../a.yaml", b"")])),
        "whose path holds `..`",
    );
}

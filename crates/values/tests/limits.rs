//! Hostile input is refused with a message that names the limit or the cause.

#[path = "limits/archives.rs"]
mod archives;
#[path = "limits/downloads.rs"]
mod downloads;
#[path = "limits/files.rs"]
mod files;
#[path = "limits/keys.rs"]
mod keys;
mod support;

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

#[track_caller]
fn assert_refused<T>(outcome: Result<T, flux_sops_values::Error>, cause: &str) {
    let message = outcome.err().expect("it was accepted").to_string();
    assert!(
        message.contains(cause),
        "{cause:?} is not in: {message:.2000}"
    );
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// The name is not checked, as the tar builder would check it.
fn header(name: &str, kind: tar::EntryType, size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    header
}

fn archive(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, content) in files {
        builder
            .append(
                &header(name, tar::EntryType::Regular, content.len() as u64),
                *content,
            )
            .unwrap();
    }
    gzip(&builder.into_inner().unwrap())
}

/// A SOPS file whose data key opens with the test key, and whose `sops` block comes last.
const VALID: &str = include_str!("../../../fixtures/cases/age-basic/1.enc.yaml");

fn sops_block() -> &'static str {
    &VALID[VALID.find("\nsops:\n").unwrap()..]
}

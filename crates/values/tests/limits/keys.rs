//! `sops` blocks that cost too much to open.

use std::io::Write;

use serde_json::{Value as Json, json};

use crate::support::{Tools, decrypt, fixture, keyring, keyring_of, run};
use crate::{assert_refused, sops_block};

fn file(list: &str, entries: Vec<Json>) -> String {
    json!({"sops": {list: entries, "lastmodified": "2024-01-01T00:00:00Z"}}).to_string()
}

fn age_entry() -> Json {
    document::parse_plain_values(sops_block().as_bytes()).unwrap()["sops"].expose_json()["age"][0]
        .take()
}

#[tokio::test]
async fn thousands_of_recipients() {
    let outcome = decrypt("a.json", file("age", vec![age_entry(); 5000]), &keyring()).await;
    assert_refused(outcome, "more than 256 recipients");
}

#[tokio::test]
async fn thousands_of_key_groups() {
    let outcome = decrypt(
        "a.json",
        file("key_groups", vec![json!({"age": [age_entry()]}); 5000]),
        &keyring(),
    )
    .await;
    assert_refused(outcome, "more than 64 key groups");
}

#[tokio::test]
async fn oversized_wrapped_key() {
    let outcome = decrypt(
        "a.json",
        file("age", vec![json!({"enc": "x".repeat(1 << 20)})]),
        &keyring(),
    )
    .await;
    assert_refused(outcome, "a wrapped data key is larger than 16 KiB");
}

/// An OpenPGP packet, in the new format with a four-byte length.
fn packet(tag: u8, body: &[u8]) -> Vec<u8> {
    [
        &[0xc0 | tag, 0xff],
        &(body.len() as u32).to_be_bytes()[..],
        body,
    ]
    .concat()
}

fn compressed(packets: &[u8]) -> Vec<u8> {
    const ZLIB: u8 = 2;
    let mut encoder = flate2::write::ZlibEncoder::new(vec![ZLIB], flate2::Compression::best());
    encoder.write_all(packets).unwrap();
    packet(8, &encoder.finish().unwrap())
}

#[tokio::test]
#[cfg_attr(not(feature = "pgp"), ignore = "this build has no PGP")]
async fn compressed_pgp_bomb() {
    let key = fixture("cases/keys/curve.asc");
    let keyring = keyring_of(&key);
    let literal = |size: usize| packet(11, &[&b"b\0\0\0\0\0"[..], &vec![0; size]].concat());
    let tools = Tools::new();
    // With no agent to take the private key gpg reports a failure, but it keeps the public one.
    let _ = run(
        tools
            .command("gpg")
            .args(["--batch", "--no-autostart", "--import"])
            .arg(&key),
        b"",
    );
    let listing =
        String::from_utf8(run(tools.command("gpg").args(["--with-colons", "-k"]), b"").unwrap())
            .unwrap();
    let fingerprint = listing
        .lines()
        .find_map(|line| line.strip_prefix("fpr:"))
        .unwrap()
        .trim_matches(':');
    for (packets, cause) in [
        (compressed(&literal(8 << 20)), "inflates past the limit"),
        // Two layers hold a gigabyte in a few kilobytes.
        (
            compressed(&compressed(&literal(8 << 20)).repeat(128)),
            "inflates past the limit",
        ),
        (
            compressed(&literal(0).repeat(100_000)),
            "inflates past the limit",
        ),
        (
            compressed(&literal(0).repeat(1_000)),
            "exceeds the limit of 16 packets",
        ),
    ] {
        let mut gpg = tools.command("gpg");
        gpg.args([
            "--batch",
            "--no-autostart",
            "--armor",
            "--no-literal",
            "-z0",
            "--trust-model=always",
            "--encrypt",
        ]);
        let enc = String::from_utf8(run(gpg.args(["--recipient", fingerprint]), &packets).unwrap())
            .unwrap();
        assert_refused(
            decrypt(
                "a.json",
                file("pgp", vec![json!({"enc": enc}); 256]),
                &keyring,
            )
            .await,
            cause,
        );
    }
}

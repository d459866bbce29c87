//! What each fuzz target does with one input. `cargo test` replays `fixtures/fuzz` through the same
//! functions.

use std::io::Write;
use std::sync::LazyLock;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use base64::prelude::{BASE64_STANDARD, Engine};
use document::{Content, Dialect, Format, Map, Node, Value, emit, parse_plain_values};
use serde_json::json;
use sops::keys::{Credentials, Keyring};
use sops::{DataKey, EncryptedFile};
use values::archive::Snapshot;
use values::paths::{Root, normalize};

const KEY: [u8; 32] = [7; 32];

fn data_key() -> DataKey {
    DataKey::new(KEY.to_vec().into()).unwrap()
}

/// An `ENC[...]` string under [`KEY`].
fn seal(plaintext: &[u8], associated_data: &str, type_name: &str) -> String {
    let cipher = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &KEY).unwrap());
    let nonce = [1; 12];
    let mut data = plaintext.to_vec();
    let tag = cipher.seal_in_place_separate_tag(
        Nonce::assume_unique_for_key(nonce),
        Aad::from(associated_data),
        &mut data,
    );
    let [data, iv, tag] =
        [&data[..], &nonce, tag.unwrap().as_ref()].map(|bytes| BASE64_STANDARD.encode(bytes));
    format!("ENC[AES256_GCM,data:{data},iv:{iv},tag:{tag},type:{type_name}]")
}

/// The input as an `ENC[...]` string; then as `TYPE:PLAINTEXT`, properly sealed, as a fuzzer cannot
/// forge a tag.
pub fn enc_value(input: &[u8]) {
    let open = |text: &str| {
        let metadata =
            json!({"age": [{"enc": "x"}], "lastmodified": "2024-01-01T00:00:00Z", "mac": text});
        let file = json!({"a": [text], "sops": metadata}).to_string();
        let file = EncryptedFile::parse(file, Format::Json).unwrap();
        assert!(
            file.decrypt(&data_key()).is_err(),
            "a value passed for the MAC"
        );
        let opened = file.decrypt_stored_object_without_verifying_mac(&data_key());
        assert!(opened.is_err() || text.is_empty() || file.faults_without_key().is_empty());
        opened
    };
    let _ = open(&String::from_utf8_lossy(input));

    let Some(colon) = input.iter().position(|byte| *byte == b':') else {
        return;
    };
    let (type_name, plaintext) = (
        String::from_utf8_lossy(&input[..colon]),
        &input[colon + 1..],
    );
    let opened = open(&seal(plaintext, "a:", &type_name));
    if let ("str", Ok(text @ [_, ..])) = (&*type_name, str::from_utf8(plaintext).map(str::as_bytes))
    {
        assert_eq!(
            opened.unwrap()["a"].as_list().unwrap()[0]
                .expose_str()
                .unwrap()
                .as_bytes(),
            text
        );
    }
}

/// The input as a whole SOPS file, taken as far as a throwaway age key gets it.
pub fn metadata(input: &[u8]) {
    static KEYS: LazyLock<(Keyring, tokio::runtime::Runtime)> = LazyLock::new(|| {
        let key = &include_bytes!("../fixtures/cases/keys/test.agekey")[..];
        let keyring = Credentials::from_secret([("test.agekey", key)])
            .unwrap()
            .local_keyring();
        (
            keyring,
            tokio::runtime::Builder::new_current_thread()
                .build()
                .unwrap(),
        )
    });
    for name in ["a.yaml", "a.json", "a.bin"] {
        let Ok(file) = EncryptedFile::parse_named(input.to_vec(), name) else {
            continue;
        };
        let groups = &file.metadata().groups;
        assert!(groups.len() <= sops::limits::KEY_GROUPS);
        assert!((1..=sops::limits::KEY_ENTRIES).contains(&groups.iter().flatten().count()));
        assert!(
            groups
                .iter()
                .flatten()
                .all(|entry| !entry.wrapping.to_string().contains(char::is_control))
        );
        let faults = file.faults_without_key();
        let key = KEYS
            .1
            .block_on(KEYS.0.data_key(file.metadata()))
            .unwrap_or_else(|_| data_key());
        assert!(
            file.decrypt(&key).is_err() || faults.is_empty(),
            "a file that decrypts has faults: {faults:?}"
        );
    }
}

/// The input as plain values. Whatever is read must be written so that it reads back the same.
pub fn yaml_values(input: &[u8]) {
    shared_ciphertext(input);
    binary_format(input);
    let Ok(values) = parse_plain_values(input) else {
        return;
    };
    for text in [emit::yaml(&values), emit::flow_yaml(&values)] {
        let again = parse_plain_values(text.expose().as_bytes());
        assert!(
            again.as_ref().is_ok_and(|again| same_maps(&values, again)),
            "{again:?} from\n{}",
            text.expose()
        );
    }
}

/// A file in sops's binary format must give what its content gives as plain values.
fn binary_format(content: &[u8]) {
    const LAST_MODIFIED: &str = "2024-01-01T00:00:00Z";
    if content.is_empty() {
        return;
    }
    let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA512, content);
    let mac = seal(hex::encode_upper(hash).as_bytes(), LAST_MODIFIED, "str");
    let metadata = json!({"age": [{"enc": "x"}], "lastmodified": LAST_MODIFIED, "mac": mac});
    let file = json!({"data": seal(content, "data:", "str"), "sops": metadata}).to_string();
    let opened = EncryptedFile::parse_named(file, "a.bin")
        .unwrap()
        .decrypt(&data_key());
    match (opened, parse_plain_values(content)) {
        (Ok(opened), Ok(plain)) => assert!(same_maps(&opened, &plain)),
        (Err(_), Err(_)) => {}
        (opened, plain) => panic!("{opened:?} in the binary format, and {plain:?} as plain values"),
    }
}

/// Leaving ciphertext in the file's buffer must give what copying it gives, lines and errors
/// included.
fn shared_ciphertext(input: &[u8]) {
    fn show(node: &Node) -> String {
        let (Content::Map(entries) | Content::List(entries)) = &node.content else {
            return format!(
                "{}:{:?}",
                node.line,
                node.to_value().map(|value| value.expose_json())
            );
        };
        let entries: Vec<_> = entries
            .iter()
            .map(|entry| (&entry.key, entry.line, entry.is_merge, show(&entry.value)))
            .collect();
        let entries: String = entries
            .iter()
            .map(|(key, line, merges, value)| format!("{key:?}@{line}{merges}={value},"))
            .collect();
        format!(
            "{}{}({entries})",
            node.line,
            matches!(node.content, Content::Map(_))
        )
    }
    let both = [
        document::parse_encrypted(&input.to_vec().into(), Format::Yaml),
        document::parse(input, Format::Yaml, Dialect::Sops),
    ];
    let [shared, copied] =
        both.map(|parsed| parsed.map(|documents| documents.iter().map(show).collect::<Vec<_>>()));
    assert_eq!(shared, copied, "for\n{}", String::from_utf8_lossy(input));
}

fn same_maps(a: &Map, b: &Map) -> bool {
    a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| same(a, b))
}

fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Map(a), Value::Map(b)) => same_maps(a, b),
        (Value::List(a), Value::List(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b))
        }
        _ => a == b,
    }
}

/// Lines: the listed path, the chart's folder, then one entry each, as its tar type byte and its
/// name. Headers are built here because a fuzzer rarely gets their checksum right; the input is
/// also tried as a tar stream.
pub fn archive_paths(input: &[u8]) {
    let mut lines = input.split(|byte| *byte == b'\n');
    let [listed, folder] =
        [(); 2].map(|()| String::from_utf8_lossy(lines.next().unwrap_or_default()).into_owned());
    let mut builder = tar::Builder::new(Vec::new());
    for (kind, name) in lines.filter_map(<[u8]>::split_first).take(16) {
        let mut header = tar::Header::new_gnu();
        header
            .as_old_mut()
            .name
            .iter_mut()
            .zip(name)
            .for_each(|(slot, byte)| *slot = *byte);
        header.set_entry_type(tar::EntryType::new(*kind));
        header.set_size(name.len() as u64);
        header.set_cksum();
        builder.append(&header, name).unwrap();
    }
    if let Some(path) = normalize(&listed) {
        assert!(
            path.split('/')
                .all(|segment| !matches!(segment, "" | "." | "..")),
            "{path:?}"
        );
        assert_eq!(normalize(&path).as_ref(), Some(&path));
    }
    let roots = [
        Root::Source,
        Root::Chart {
            folder: Some(folder),
        },
    ];
    for tar in [&builder.into_inner().unwrap(), input] {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
        gzip.write_all(tar).unwrap();
        let archive = gzip.finish().unwrap();
        for root in &roots {
            let Ok(snapshot) = Snapshot::wanting(root, [&listed]).read(root, &archive[..]) else {
                continue;
            };
            assert!(
                snapshot
                    .names()
                    .all(|name| normalize(name).as_deref() == Some(name))
            );
            let is_inside =
                !listed.starts_with('/') && listed.split('/').all(|segment| segment != "..");
            assert!(
                root.find(&listed, &snapshot).is_err() || is_inside,
                "{listed:?} was found"
            );
        }
        let _ = flux_sops_release::helm::schema::inspect(&mut &archive[..], &[]);
    }
}

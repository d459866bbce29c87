//! Private keys as people have them. `.ci/run` runs this with each PGP back end.

use std::path::Path;

use document::{Format, Value};
use flux_sops_sops::EncryptedFile;
use flux_sops_sops::keys::{Credentials, no_passphrase};

fn fixture(path: &str) -> String {
    std::fs::read_to_string(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../../fixtures")
            .join(path),
    )
    .unwrap()
}

async fn decrypt(credentials: Credentials, file: &str) -> Result<serde_json::Value, String> {
    let file = EncryptedFile::parse(file.to_owned(), Format::Yaml).unwrap();
    let key = credentials
        .local_keyring()
        .data_key(file.metadata())
        .await
        .map_err(|error| error.to_string())?;
    Ok(Value::Map(file.decrypt(&key).unwrap()).expose_json())
}

/// The outcome with the key as a Secret's entry, which must also be the outcome with it as a
/// `--key` file.
async fn open(entry: &str, key: &str, file: &str) -> Result<serde_json::Value, String> {
    let mut from_file = Credentials::default();
    let as_file = match from_file.add_key_file(&key.as_bytes().into(), &no_passphrase) {
        Ok(()) => decrypt(from_file, file).await,
        Err(error) => Err(error.to_string()),
    };
    let as_entry = match Credentials::from_secret([(entry, key.as_bytes())]) {
        Ok(credentials) => decrypt(credentials, file).await,
        Err(error) => Err(error.to_string().replace(&format!("entry {entry}: "), "")),
    };
    assert_eq!(as_file, as_entry);
    as_entry
}

async fn assert_case_opens(entry: &str, key: &str, case: &str) {
    let expected = serde_json::from_str(&fixture(&format!("cases/{case}/expected.json"))).unwrap();
    assert_eq!(
        open(entry, key, &fixture(&format!("cases/{case}/1.enc.yaml"))).await,
        Ok(expected),
        "{case}"
    );
}

#[track_caller]
fn assert_refused(outcome: Result<serde_json::Value, String>, cause: &str) {
    let message = outcome.expect_err("it was accepted");
    assert!(message.contains(cause), "{cause:?} is not in: {message}");
}

/// Without its line `number`, counted from 0.
fn without_line(text: &str, number: usize) -> String {
    text.lines()
        .enumerate()
        .filter(|(index, _)| *index != number)
        .map(|(_, line)| format!("{line}\n"))
        .collect()
}

const PLUGIN: &str = "AGE-PLUGIN-YUBIKEY-1MADEUP\n";

#[tokio::test]
async fn a_plugin_line_does_not_keep_other_keys_from_working() {
    let key = fixture("cases/keys/test.agekey");
    let file = fixture("cases/age-basic/1.enc.yaml");
    assert_case_opens("a.agekey", &format!("{PLUGIN}{key}"), "age-basic").await;
    let apart = Credentials::from_secret([
        ("a.agekey", PLUGIN.as_bytes()),
        ("b.agekey", key.as_bytes()),
    ]);
    decrypt(apart.unwrap(), &file).await.unwrap();
    assert_refused(
        open("a.agekey", PLUGIN, &file).await,
        "an age plugin identity was not used",
    );
}

#[tokio::test]
async fn age_and_ssh_keys_work_with_any_line_ending() {
    for (key, case) in [
        ("test.agekey", "age-basic"),
        ("extra/ssh-ed25519.key", "age-ssh-ed25519"),
        ("extra/ssh-rsa-pkcs8.key", "age-ssh-rsa-pkcs8"),
    ] {
        for ending in ["\n", "\r\n", "\r"] {
            assert_case_opens(
                "a.agekey",
                &fixture(&format!("cases/keys/{key}")).replace('\n', ending),
                case,
            )
            .await;
        }
    }
}

#[tokio::test]
async fn a_damaged_age_or_ssh_key_is_named() {
    let file = fixture("cases/age-basic/1.enc.yaml");
    let ssh = fixture("cases/keys/extra/ssh-ed25519.key");
    let pkcs8 = fixture("cases/keys/extra/ssh-rsa-pkcs8.key");
    for (key, cause) in [
        (
            fixture("cases/keys/test.agekey").replace("KEY-1", "KEY-1Q"),
            "is a damaged age private key",
        ),
        (
            without_line(&ssh, 2),
            "the SSH private key is damaged: a line",
        ),
        (
            without_line(&pkcs8, 2),
            "the SSH private key is damaged: a line",
        ),
        (
            ssh.replace(' ', "\u{a0}"),
            "the SSH private key is damaged: its first line",
        ),
        (
            pkcs8.replace("PRIVATE", "ENCRYPTED PRIVATE"),
            "PKCS #8 key with a passphrase",
        ),
    ] {
        assert_refused(open("a.agekey", &key, &file).await, cause);
    }
}

#[cfg(any(feature = "pgp", feature = "pgp-openssl"))]
mod pgp {
    use std::io::{Read, Write};

    use sequoia_openpgp::cert::CertBuilder;
    use sequoia_openpgp::serialize::SerializeInto;
    use sequoia_openpgp::serialize::stream::{Armorer, Encryptor, LiteralWriter, Message};
    use sequoia_openpgp::{Profile, armor};

    use super::*;

    const CASES: [(&str, &str); 4] = [
        ("test.asc", "pgp-rsa"),
        ("curve.asc", "pgp-cv25519-after-foreign-keys"),
        ("extra/gnupg-2.5.asc", "pgp-gnupg-ocb"),
        ("extra/partial-lengths.asc", "pgp-short-partial-lengths"),
    ];

    #[tokio::test]
    async fn messages_of_old_and_new_tools_open() {
        for (key, case) in CASES {
            assert_case_opens("a.asc", &fixture(&format!("cases/keys/{key}")), case).await;
        }
    }

    fn entry(enc: String) -> flux_sops_sops::KeyEntry {
        flux_sops_sops::KeyEntry {
            wrapping: flux_sops_sops::Wrapping::Pgp {
                fingerprint: String::new(),
            },
            enc,
        }
    }

    #[tokio::test]
    async fn no_changed_or_shortened_container_opens() {
        for (key, case) in &CASES[2..] {
            let key = fixture(&format!("cases/keys/{key}"));
            let keyring = Credentials::from_secret([("a.asc", key.as_bytes())])
                .unwrap()
                .local_keyring();
            let file =
                EncryptedFile::parse(fixture(&format!("cases/{case}/1.enc.yaml")), Format::Yaml)
                    .unwrap();
            let mut intact = Vec::new();
            let armored = file.metadata().groups[0][0].enc.as_bytes();
            armor::Reader::from_bytes(armored, None)
                .read_to_end(&mut intact)
                .unwrap();
            let opens = async |bytes: &[u8]| {
                let mut writer = armor::Writer::new(Vec::new(), armor::Kind::Message).unwrap();
                writer.write_all(bytes).unwrap();
                keyring
                    .unwrap(&entry(
                        String::from_utf8(writer.finalize().unwrap()).unwrap(),
                    ))
                    .await
                    .is_ok()
            };
            assert!(opens(&intact).await);
            for position in (intact.len() - 70..intact.len()).step_by(3) {
                let mut changed = intact.clone();
                changed[position] ^= 1;
                assert!(
                    !opens(&changed).await && !opens(&intact[..position]).await,
                    "{case} at {position}"
                );
            }
        }
    }

    #[tokio::test]
    async fn a_message_of_rfc_9580_opens() {
        let builder = CertBuilder::new().set_profile(Profile::RFC9580).unwrap();
        let (cert, _) = builder.add_storage_encryption_subkey().generate().unwrap();
        let policy = sequoia_openpgp::policy::StandardPolicy::new();
        let recipients = cert
            .keys()
            .with_policy(&policy, None)
            .for_storage_encryption();
        let mut armored = Vec::new();
        let message = Armorer::new(Message::new(&mut armored)).build().unwrap();
        let message = Encryptor::for_recipients(message, recipients)
            .build()
            .unwrap();
        let mut message = LiteralWriter::new(message).build().unwrap();
        message.write_all(&[7; 32]).unwrap();
        message.finalize().unwrap();

        let key = cert.as_tsk().armored().to_vec().unwrap();
        let keyring = Credentials::from_secret([("a.asc", &key[..])])
            .unwrap()
            .local_keyring();
        assert_eq!(
            keyring
                .unwrap(&entry(String::from_utf8(armored).unwrap()))
                .await
                .unwrap()
                .expose(),
            [7; 32]
        );
    }

    #[tokio::test]
    async fn a_brainpool_key_works_or_is_named_as_unsupported() {
        let outcome = open(
            "a.asc",
            &fixture("pgp-brainpool/key.asc"),
            &fixture("pgp-brainpool/values.enc.yaml"),
        )
        .await;
        if cfg!(feature = "pgp-openssl") {
            assert_eq!(
                outcome,
                Ok(serde_json::json!({"db": {"password": "tulip-7"}}))
            );
        } else {
            assert_refused(outcome, "does not support the PGP algorithm brainpoolP");
        }
    }

    #[tokio::test]
    async fn a_damaged_or_misnamed_key_is_named() {
        let key = fixture("cases/keys/curve.asc");
        let file = fixture("cases/pgp-cv25519-after-foreign-keys/1.enc.yaml");
        assert_refused(
            open("a.asc", &key.replace(' ', "\u{a0}"), &file).await,
            "armour is damaged: it has no-break",
        );
        assert_refused(
            open("a.asc", &without_line(&key, 2), &file).await,
            "armour is damaged: a line",
        );
        let misnamed = Credentials::from_secret([("a.agekey", key.as_bytes())])
            .err()
            .unwrap();
        assert!(
            misnamed.to_string().contains("it is a PGP key"),
            "{misnamed}"
        );
    }
}

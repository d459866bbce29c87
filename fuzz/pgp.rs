//! The fuzz target for OpenPGP packets. `cargo test` replays `fixtures/fuzz/pgp_packets` through
//! it.

use std::io::Write;
use std::sync::LazyLock;

use document::SecretBytes;
use sequoia_openpgp::armor;
use sequoia_openpgp::cert::Cert;
use sequoia_openpgp::parse::Parse;
use sequoia_openpgp::serialize::stream::{Encryptor, Message, Recipient};
use sops::keys::{Credentials, Keyring, no_passphrase};
use sops::{DataKey, KeyEntry, Wrapping};

const KEY: &[u8] = include_bytes!("../fixtures/cases/keys/curve.asc");
const KEY_FOR_OCB: &[u8] = include_bytes!("../fixtures/cases/keys/extra/gnupg-2.5.asc");

static KEYRING: LazyLock<Keyring> = LazyLock::new(|| {
    Credentials::from_secret([("a.asc", KEY), ("b.asc", KEY_FOR_OCB)])
        .unwrap()
        .local_keyring()
});
static RECIPIENT: LazyLock<Cert> = LazyLock::new(|| Cert::from_bytes(KEY).unwrap());
static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap()
});

/// The input as a message and as a key ring. Then as the content of a sound container, as a fuzzer
/// cannot forge one.
pub fn pgp_packets(input: &[u8]) {
    for message in [input, &sealed(input)] {
        let opened = open(message);
        assert!(
            opened.is_none_or(|share| share.expose().len() <= DataKey::LEN + 1),
            "it gave more than a data key"
        );
    }
    let _ = Credentials::default().add_key_file(&input.into(), &no_passphrase);
}

pub fn open(message: &[u8]) -> Option<SecretBytes> {
    let mut armored = armor::Writer::new(Vec::new(), armor::Kind::Message).unwrap();
    armored.write_all(message).unwrap();
    let enc = String::from_utf8(armored.finalize().unwrap()).unwrap();
    let entry = KeyEntry {
        wrapping: Wrapping::Pgp {
            fingerprint: String::new(),
        },
        enc,
    };
    let outcome = RUNTIME.block_on(KEYRING.unwrap(&entry));
    // A panic on the blocking thread comes back as this error.
    assert!(
        !outcome
            .as_ref()
            .is_err_and(|error| error.to_string().contains("could not be processed"))
    );
    outcome.ok()
}

pub fn sealed(packets: &[u8]) -> Vec<u8> {
    let subkey = RECIPIENT.keys().subkeys().next().unwrap().key();
    let recipient = Recipient::new(None, subkey.key_handle(), subkey);
    let mut message = Vec::new();
    let mut container = Encryptor::for_recipients(Message::new(&mut message), [recipient])
        .build()
        .unwrap();
    container.write_all(packets).unwrap();
    container.finalize().unwrap();
    message
}

//! OpenPGP, in process.
//!
//! Sequoia reads the keys and does the cryptography. The messages are taken apart here, because its
//! parser refuses two forms that sops files have: GnuPG's OCB packet, and the short partial lengths
//! of older Go libraries.

mod container;
mod message;
mod packets;
mod private_keys;

pub use private_keys::PgpKeys;

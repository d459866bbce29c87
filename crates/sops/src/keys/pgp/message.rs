//! The PGP message that wraps a data key.

use std::io::Read;

use document::SecretBytes;
use flate2::read::{DeflateDecoder, ZlibDecoder};
use sequoia_openpgp::armor;
use sequoia_openpgp::packet::{PKESK, Tag};
use sequoia_openpgp::parse::Parse;
use sequoia_openpgp::types::CompressionAlgorithm;

use super::container::{self, Session, unsupported};
use super::packets::{self, Packet, damaged};
use crate::DataKey;
use crate::keys::KeyError;

/// What a compressed packet may inflate to. A signature can stand beside the data key.
const MAX_INFLATED_BYTES: u64 = 64 << 10;

pub(super) struct Message {
    /// One for each recipient.
    pub wrapped_session_keys: Vec<PKESK>,
    container: Packet,
}

impl Message {
    pub fn parse(armored: &str) -> Result<Self, KeyError> {
        let mut bytes = Vec::new();
        let mode = armor::ReaderMode::Tolerant(Some(armor::Kind::Message));
        armor::Reader::from_bytes(armored.as_bytes(), mode)
            .read_to_end(&mut bytes)
            .map_err(|_| damaged())?;
        let mut packets = packets::split(&bytes)?;
        let container = packets.pop().ok_or_else(damaged)?;
        // Another recipient's packet may be of a version that we cannot read.
        let wrapped_session_keys = packets
            .iter()
            .filter(|packet| packet.tag == Tag::PKESK)
            .filter_map(|packet| PKESK::from_bytes(packet.body.expose()).ok())
            .collect();
        Ok(Self {
            wrapped_session_keys,
            container,
        })
    }

    pub fn decrypt(&self, session: &Session) -> Result<SecretBytes, KeyError> {
        let content = container::decrypt(&self.container, session)?;
        let mut packets = packets::split(content.expose())?;
        if let Some(compressed) = packets
            .iter()
            .find(|packet| packet.tag == Tag::CompressedData)
        {
            packets = packets::split(inflate(compressed)?.expose())?;
        }
        let literal = packets
            .iter()
            .find(|packet| packet.tag == Tag::Literal)
            .ok_or_else(damaged)?;
        let data = literal_data(literal.body.expose()).ok_or_else(damaged)?;
        // A Shamir share has one byte more than a key.
        if data.len() > DataKey::LEN + 1 {
            Err(too_large())
        } else {
            Ok(data.into())
        }
    }
}

fn too_large() -> KeyError {
    KeyError::new("its `enc` inflates past the limit: it is larger than a data key")
}

fn inflate(packet: &Packet) -> Result<SecretBytes, KeyError> {
    let (algorithm, compressed) = packet.body.expose().split_first().ok_or_else(damaged)?;
    let decoder: Box<dyn Read> = match CompressionAlgorithm::from(*algorithm) {
        CompressionAlgorithm::Uncompressed => Box::new(compressed),
        CompressionAlgorithm::Zip => Box::new(DeflateDecoder::new(compressed)),
        CompressionAlgorithm::Zlib => Box::new(ZlibDecoder::new(compressed)),
        other => return Err(unsupported(other)),
    };
    let mut inflated = Vec::new();
    let outcome = decoder
        .take(MAX_INFLATED_BYTES + 1)
        .read_to_end(&mut inflated);
    let inflated = SecretBytes::from(inflated);
    match outcome {
        Ok(size) if size as u64 > MAX_INFLATED_BYTES => Err(too_large()),
        Ok(_) => Ok(inflated),
        Err(_) => Err(damaged()),
    }
}

/// The data follows a format byte, a file name with its length, and a date.
fn literal_data(body: &[u8]) -> Option<&[u8]> {
    const DATE_BYTES: usize = 4;
    let [_format, name_length, rest @ ..] = body else {
        return None;
    };
    rest.get(usize::from(*name_length) + DATE_BYTES..)
}

//! The framing of OpenPGP packets (RFC 9580, section 4.2).

use document::SecretBytes;
use sequoia_openpgp::packet::Tag;

use crate::keys::KeyError;

/// gpg writes a session key and an encrypted container, and inside it a compressed one and the
/// literal data.
const MAX_PACKETS: usize = 16;

pub(super) struct Packet {
    pub tag: Tag,
    pub body: SecretBytes,
}

pub(super) fn damaged() -> KeyError {
    KeyError::new("its `enc` is not an intact PGP message")
}

/// Splits bytes into packets. Partial lengths of any size are joined, as GnuPG does.
pub(super) fn split(mut bytes: &[u8]) -> Result<Vec<Packet>, KeyError> {
    let mut packets = Vec::new();
    while !bytes.is_empty() {
        if packets.len() == MAX_PACKETS {
            return Err(KeyError::new(format!(
                "its `enc` exceeds the limit of {MAX_PACKETS} packets"
            )));
        }
        packets.push(take_packet(&mut bytes).ok_or_else(damaged)?);
    }
    Ok(packets)
}

fn take_packet(bytes: &mut &[u8]) -> Option<Packet> {
    let header = *bytes.split_off_first()?;
    let (tag, body) = match header >> 6 {
        0b11 => (header & 0x3f, take_body(bytes)?),
        0b10 => (
            (header >> 2) & 0x0f,
            take_legacy_body(bytes, header & 0x03)?,
        ),
        _ => return None,
    };
    Some(Packet {
        tag: tag.into(),
        body: body.into(),
    })
}

fn take_body(bytes: &mut &[u8]) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let first = take_number(bytes, 1)?;
        let (length, is_partial) = match first {
            0..192 => (first, false),
            192..224 => (((first - 192) << 8) + take_number(bytes, 1)? + 192, false),
            224..255 => (1 << (first & 0x1f), true),
            _ => (take_number(bytes, 4)?, false),
        };
        body.extend_from_slice(bytes.split_off(..length)?);
        if !is_partial {
            return Some(body);
        }
    }
}

fn take_legacy_body(bytes: &mut &[u8], length_type: u8) -> Option<Vec<u8>> {
    const UNTIL_THE_END: u8 = 3;
    let length = if length_type == UNTIL_THE_END {
        bytes.len()
    } else {
        take_number(bytes, 1 << length_type)?
    };
    Some(bytes.split_off(..length)?.to_vec())
}

/// A big-endian number of `width` bytes.
fn take_number(bytes: &mut &[u8], width: usize) -> Option<usize> {
    let digits = bytes.split_off(..width)?;
    Some(
        digits
            .iter()
            .fold(0, |number, digit| (number << 8) | usize::from(*digit)),
    )
}

//! Shamir's secret sharing over GF(2^8), as sops uses it for key groups.

use document::SecretBytes;

use crate::DataKey;

/// A share is 32 y coordinates, then its x. `None` if the shares cannot belong together.
pub(super) fn combine(shares: &[SecretBytes]) -> Option<SecretBytes> {
    let x_of = |share: &SecretBytes| share.expose().last().copied();
    let mut secret = vec![0; DataKey::LEN];
    for (index, share) in shares.iter().enumerate() {
        if share.expose().len() != DataKey::LEN + 1 {
            return None;
        }
        let x = x_of(share)?;
        let mut basis = 1;
        for other in shares[..index].iter().chain(&shares[index + 1..]) {
            let other_x = x_of(other).filter(|other_x| *other_x != x)?;
            basis = multiply(basis, multiply(other_x, invert(x ^ other_x)));
        }
        for (byte, y) in secret.iter_mut().zip(share.expose()) {
            *byte ^= multiply(*y, basis);
        }
    }
    Some(secret.into())
}

/// Without tables or branches, so that timing tells nothing about the key.
fn multiply(mut a: u8, b: u8) -> u8 {
    let mut product = 0;
    for bit in 0..8 {
        product ^= a & ((b >> bit) & 1).wrapping_neg();
        a = (a << 1) ^ (0x1b & (a >> 7).wrapping_neg());
    }
    product
}

/// a^254, as the group has order 255.
fn invert(a: u8) -> u8 {
    (0..7)
        .fold((1, a), |(product, power), _| {
            (
                multiply(product, multiply(power, power)),
                multiply(power, power),
            )
        })
        .0
}

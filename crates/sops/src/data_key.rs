//! The key that encrypts a file's values.

use document::SecretBytes;

/// The AES-256 key of one file.
#[derive(Clone, Debug)]
pub struct DataKey(SecretBytes);

impl DataKey {
    pub const LEN: usize = 32;

    /// `None` unless the bytes have the length of a key.
    pub fn new(bytes: SecretBytes) -> Option<Self> {
        (bytes.expose().len() == Self::LEN).then_some(Self(bytes))
    }

    pub(crate) fn expose(&self) -> &[u8] {
        self.0.expose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debug_output_holds_no_content() {
        assert_eq!(
            format!("{:?}", DataKey::new(vec![b'7'; 32].into()).unwrap()),
            "DataKey(<secret>)"
        );
    }
}

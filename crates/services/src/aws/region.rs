//! A region's name, as a file or a tenant gives it.

use std::str::FromStr;

use crate::Error;

/// Such as `eu-west-1`. It becomes part of a host name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region(pub(super) String);

impl FromStr for Region {
    type Err = Error;

    /// With `s3` or `s3-eu-west-1`, the host would be somebody's bucket.
    fn from_str(name: &str) -> Result<Self, Error> {
        let is_region = name.rsplit_once('-').is_some_and(|(words, number)| {
            words.contains('-')
                && words.bytes().all(|b| b.is_ascii_lowercase() || b == b'-')
                && number.bytes().all(|b| b.is_ascii_digit())
                && number.parse::<u8>().is_ok()
        });
        is_region
            .then(|| Self(name.to_owned()))
            .ok_or_else(|| Error::new("the AWS region must look like eu-west-1"))
    }
}

//! AWS KMS.

use async_trait::async_trait;
use document::{SecretBytes, SecretText};
use services::aws::{self, Identity, Region};
use services::{Scope, Settings};

use crate::keys::{Cost, KeyError, KeyService, decode_base64};
use crate::{KeyEntry, Wrapping};

const ENTRY: &str = "sops.aws-kms";

pub(crate) struct AwsKms {
    pub scope: Scope,
    pub entry: Option<SecretText>,
}

/// The region of `arn:PARTITION:kms:REGION:ACCOUNT:key/ID` or `...:alias/NAME`.
fn region_of(arn: &str) -> Option<Region> {
    let ["arn", partition, "kms", region, _account, resource] =
        arn.splitn(6, ':').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let is_key = resource.starts_with("key/") || resource.starts_with("alias/");
    if !partition.starts_with("aws") || !is_key {
        return None;
    }
    region.parse().ok()
}

#[async_trait]
impl KeyService for AwsKms {
    fn cost(&self, wrapping: &Wrapping) -> Option<Cost> {
        matches!(wrapping, Wrapping::AwsKms { .. }).then_some(Cost::Remote)
    }

    async fn unwrap(&self, entry: &KeyEntry) -> Result<SecretBytes, KeyError> {
        let Wrapping::AwsKms {
            arn,
            role,
            context,
            profile,
        } = &entry.wrapping
        else {
            return Err(KeyError::wrong_kind());
        };
        let region = region_of(arn)
            .ok_or_else(|| KeyError::new("`arn` is not the ARN of a KMS key or alias"))?;
        let identity = match &self.entry {
            Some(keys) => Identity::from_keys(
                &Settings::from_document(ENTRY, keys)?.with_lowercase_names(),
                str::to_owned,
            )?,
            None => Identity::without_keys(&self.scope, profile, ENTRY).await?,
        };
        let identity = identity.assuming(role);
        let ciphertext = decode_base64(&entry.enc)?;
        let decrypt = aws::decrypt(
            &self.scope,
            &identity,
            &region,
            arn,
            ciphertext.expose(),
            context,
        );
        self.scope
            .cached_data_key(&["aws", &identity.fingerprint], entry, decrypt)
            .await
    }
}

#[cfg(test)]
mod tests {
    use super::region_of;

    #[test]
    fn the_region_comes_from_the_arn_and_cannot_name_another_host() {
        assert_eq!(
            region_of("arn:aws-cn:kms:cn-north-1:111122223333:alias/a:b"),
            Some("cn-north-1".parse().unwrap())
        );
        assert_eq!(
            region_of("arn:aws-us-gov:kms:us-gov-west-1:111122223333:key/1"),
            Some("us-gov-west-1".parse().unwrap())
        );
        assert_eq!(
            region_of("arn:aws:kms:other.example/#:111122223333:key/1"),
            None
        );
        for region in ["s3", "s3-eu-west-1", "s3-accelerate"] {
            assert_eq!(
                region_of(&format!("arn:aws:kms:{region}:111122223333:key/1")),
                None
            );
        }
        assert_eq!(region_of("arn:aws:s3:eu-west-1:111122223333:key/1"), None);
    }
}

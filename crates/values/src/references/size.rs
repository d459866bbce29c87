//! The limit on what placeholders may resolve to.

pub(super) fn check_size(bytes: usize) -> Result<(), String> {
    let most = document::limits::FILE_BYTES;
    if bytes > most {
        Err(format!(
            "limit exceeded: the resolved values are larger than {} MiB",
            most >> 20
        ))
    } else {
        Ok(())
    }
}

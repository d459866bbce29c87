//! The memory that tenants' files may take at once, in all of the process.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};
use tokio::sync::{Semaphore, SemaphorePermit};

/// A job that needs more gets all of it, and so runs alone. The limits on a file keep that one
/// within about 350 MiB.
const BUDGET_BYTES: usize = 192 << 20;
/// A job this small never waits behind large ones. The queue limits how many there are.
const SMALL_JOB_BYTES: usize = 1 << 20;
/// A key or an item, as a node and as a value. A map with one entry takes this much.
const NODE_BYTES: usize = 800;
const LARGE_FILE_BYTES: usize = 256 << 10;

static BUDGET: Semaphore = Semaphore::const_new(BUDGET_BYTES);

/// Keep it for as long as the parsed values.
#[derive(Default)]
pub struct Share {
    _permit: Option<SemaphorePermit<'static>>,
}

/// Waits until there is room to parse, decrypt and merge these files.
pub async fn share_for<'a>(files: impl IntoIterator<Item = &'a [u8]>) -> Share {
    let needed = files
        .into_iter()
        .map(estimate)
        .sum::<usize>()
        .min(BUDGET_BYTES);
    Share {
        _permit: if needed > SMALL_JOB_BYTES {
            BUDGET.acquire_many(needed as u32).await.ok()
        } else {
            None
        },
    }
}

/// As [`sops::compute`], for work on a file.
pub(crate) async fn compute<T: Send + 'static>(
    file: &[u8],
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    // The allocator keeps what a thread has freed for that thread, so large jobs on several would
    // add up.
    static ONE_THREAD: LazyLock<Option<Runtime>> = LazyLock::new(|| {
        Builder::new_current_thread()
            .max_blocking_threads(1)
            .thread_keep_alive(Duration::from_secs(3600))
            .build()
            .ok()
    });
    let is_large = file.len() > LARGE_FILE_BYTES
        || (file.len() > LARGE_FILE_BYTES / 100 && file.contains(&b'*'));
    let has_threads = Handle::current().runtime_flavor() != RuntimeFlavor::CurrentThread;
    if is_large && has_threads {
        ONE_THREAD.as_ref()?.spawn_blocking(work).await.ok()
    } else {
        sops::compute(work).await
    }
}

/// From above, and without parsing.
fn estimate(file: &[u8]) -> usize {
    let mut nodes = 0;
    let mut has_alias = false;
    let mut rest = file;
    while let Some((byte, after)) = rest.split_first() {
        nodes += usize::from(b"\n\r,[{:-?".contains(byte));
        has_alias |= *byte == b'*' && after.first().is_some_and(u8::is_ascii_alphanumeric);
        // An encrypted value is one node, whatever commas and colons it has.
        let is_skipped = |byte: &&u8| !b"]\n\r[{ ".contains(byte);
        let ciphertext = after
            .strip_prefix(b"ENC[")
            .map_or(0, |inside| 4 + inside.iter().take_while(is_skipped).count());
        let is_flow_list = after[..ciphertext]
            .iter()
            .filter(|byte| **byte == b',')
            .count()
            > 4;
        rest = &after[if is_flow_list { 0 } else { ciphertext }..];
    }
    // In the binary format, the values are inside one string.
    let is_binary = file.trim_ascii_start().starts_with(b"{") && nodes < 200;
    let bytes = file.len() * if is_binary { NODE_BYTES / 4 } else { 6 } + nodes * NODE_BYTES;
    bytes.saturating_mul(if has_alias { 100 } else { 1 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_files_never_wait_and_dense_ones_run_alone() {
        let ordinary = "key: ENC[AES256_GCM,data:YWJj,iv:YWJj,tag:YWJj,type:str]\n".repeat(300);
        assert!(estimate(ordinary.as_bytes()) < SMALL_JOB_BYTES);
        for dense in [
            "{a},".repeat(250_000),
            format!("[ENC[{}]", "a,".repeat(500_000)),
            "a: *b\n".repeat(2000),
        ] {
            assert!(estimate(dense.as_bytes()) > BUDGET_BYTES);
        }
    }
}

//! Digests of the chart folders in a source's artifact, which tell whether a chart has changed.

use std::collections::BTreeMap;

/// A larger file counts by its name and size alone.
pub(crate) const HASHED_FILE_BYTES: u64 = 1 << 20;
/// What the names of all folders may take. Past it there are no digests.
const NAME_BYTES: usize = 8 << 20;

/// Collects files in any order.
#[derive(Default)]
pub(crate) struct ChartFolders {
    /// The sum of the hashes of the files right in each folder. A folder's name ends in a slash, or is empty.
    sums: BTreeMap<String, u128>,
    charts: Vec<String>,
    name_bytes: usize,
}

impl ChartFolders {
    pub fn add(&mut self, name: &str, content: &[u8]) {
        // A SOPS file in a chart's folder is read from the source, and its change needs no new chart.
        if self.name_bytes > NAME_BYTES || str::from_utf8(content).is_ok_and(sops::looks_encrypted) {
            return;
        }
        let (folder, file) = name.split_at(name.rfind('/').map_or(0, |slash| slash + 1));
        if file == "Chart.yaml" {
            self.charts.push(folder.to_owned());
        }
        let mut hash = [0; 16];
        blake3::Hasher::new().update(name.as_bytes()).update(&[0]).update(content).finalize_xof().fill(&mut hash);
        let sum = self.sums.entry(folder.to_owned()).or_insert_with(|| {
            self.name_bytes += folder.len() + 64;
            0
        });
        *sum = sum.wrapping_add(u128::from_le_bytes(hash));
    }

    /// For each folder that has a Chart.yaml, by its path, a digest of all that is below it.
    pub fn finish(self) -> BTreeMap<String, u128> {
        let digest = |chart: &String| {
            let below = self.sums.range(chart.clone()..).take_while(|(folder, _)| folder.starts_with(chart));
            below.fold(0u128, |total, (_, sum)| total.wrapping_add(*sum))
        };
        let charts = self.charts.iter().filter(|_| self.name_bytes <= NAME_BYTES);
        charts.map(|chart| (chart.trim_end_matches('/').to_owned(), digest(chart))).collect()
    }
}

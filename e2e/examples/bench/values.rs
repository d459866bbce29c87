//! `flux-sops values` against `sops -d`, as whole processes.

use std::path::Path;
use std::process::{Command, Stdio};

use e2e::process::{command, flux_sops, scratch, write_file};
use e2e::tenant::AgeKey;

use crate::measure::{medians, milliseconds, peak_memory_of, row, values_yaml};

fn time(command: &mut Command) -> f64 {
    milliseconds(|| assert!(command.stdout(Stdio::null()).status().unwrap().success()))
}

pub fn run() {
    let (folder, key) = (scratch("bench"), AgeKey::generate());
    write_file(&folder.join("key"), &key.identity);
    let decrypt = |program: &Path, verb: &str, files: &[String]| {
        let mut command = command(program);
        command.current_dir(&folder).env("SOPS_AGE_KEY_FILE", "key").arg(verb).args(files);
        command
    };
    let file = |name: String, yaml: &str| {
        write_file(&folder.join(&name), key.encrypt(yaml));
        name
    };
    let mut figures = Vec::new();
    for (count, rounds) in [(50, 51), (5_000, 11), (50_000, 5)] {
        let files = [file(format!("{count}.yaml"), &values_yaml(count))];
        let mut commands = [decrypt(&flux_sops(), "values", &files), decrypt(Path::new("sops"), "-d", &files)];
        let [ours, theirs] = commands.each_mut().map(|command| e2e::parse_yaml(&e2e::process::run(command)));
        assert_eq!(ours, theirs);
        let times = medians(rounds, |side| time(&mut commands[side]));
        row(&format!("`values`, {count} values"), "ms", times[0], ("`sops -d`", times[1]));
        let peaks = commands.each_mut().map(peak_memory_of);
        row("  peak memory", "MiB", peaks[0], ("`sops -d`", peaks[1]));
        figures.push([times[0], peaks[0]]);
    }
    row("Ten times the values", "ms", figures[2][0], ("5000 values", figures[1][0]));
    row("  peak memory", "MiB", figures[2][1], ("5000 values", figures[1][1]));

    let names: Vec<String> = (0..100)
        .map(|index| file(format!("part{index}.yaml"), &values_yaml(50).replace("group", &format!("part{index}-"))))
        .collect();
    let mut commands = [100, 10].map(|count| decrypt(&flux_sops(), "values", &names[..count]));
    let (times, peaks) = (medians(21, |side| time(&mut commands[side])), commands.each_mut().map(peak_memory_of));
    row("Ten times the files", "ms", times[0], ("10 files", times[1]));
    row("  peak memory", "MiB", peaks[0], ("10 files", peaks[1]));
}

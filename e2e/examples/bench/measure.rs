//! Timing, memory, and the rows of the table.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::time::Instant;

use e2e::controller::Controller;
use e2e::kubernetes::cluster::{Cluster, path};
use e2e::{Json, RUNTIME};
use futures::{AsyncBufReadExt, StreamExt};

/// `ours` and `other` are in `unit`; `other` has a label.
pub fn row(work: &str, unit: &str, ours: f64, (label, other): (&str, f64)) {
    println!(
        "| {work} | {ours:.1} {unit} | {label}: {other:.1} {unit} | {:.3} |",
        ours / other
    );
}

/// A figure that has no peer.
pub fn plain_row(work: &str, unit: &str, ours: f64) {
    let digits = usize::from(ours.fract() != 0.0);
    println!("| {work} | {ours:.digits$} {unit} | | |");
}

pub fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

pub fn milliseconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64() * 1e3
}

/// Medians of two measurements that take turns, after one warm-up each.
pub fn medians(rounds: usize, mut measure: impl FnMut(usize) -> f64) -> [f64; 2] {
    let samples: Vec<[f64; 2]> = (0..=rounds)
        .map(|_| [measure(0), measure(1)])
        .skip(1)
        .collect();
    [0, 1].map(|side| {
        percentile(
            &samples.iter().map(|pair| pair[side]).collect::<Vec<_>>(),
            50,
        )
    })
}

fn peak_of(process: u32) -> Option<f64> {
    let status = std::fs::File::open(format!("/proc/{process}/status")).ok()?;
    let line = BufReader::new(status)
        .lines()
        .map_while(Result::ok)
        .find(|line| line.starts_with("VmHWM"))?;
    Some(line.split_whitespace().nth(1)?.parse::<f64>().ok()? / 1024.0)
}

/// In MiB, so far.
pub fn peak_memory(controller: &Controller) -> f64 {
    peak_of(controller.process.as_ref().unwrap().id()).expect("the benchmarks need Linux")
}

/// In MiB, of a program that prints its result last. A full pipe stops it there while we look.
pub fn peak_memory_of(command: &mut Command) -> f64 {
    let (mut reader, mut writer) = std::io::pipe().unwrap();
    let capacity = rustix::pipe::fcntl_getpipe_size(&writer).unwrap();
    std::io::Write::write_all(&mut writer, &vec![b' '; capacity]).unwrap();
    let mut child = command.stdout(writer).spawn().unwrap();
    command.stdout(Stdio::null());
    // It has reached its output once it uses no more processor time.
    let times = || {
        std::fs::read_to_string(format!("/proc/{}/stat", child.id()))
            .unwrap()
            .split(' ')
            .skip(13)
            .take(2)
            .collect::<String>()
    };
    let mut before = String::new();
    while before != times() {
        before = times();
        std::thread::sleep(std::time::Duration::from_millis(500));
    }
    let peak = peak_of(child.id()).unwrap();
    reader.read_to_end(&mut Vec::new()).unwrap();
    assert!(child.wait().unwrap().success());
    peak
}

/// Milliseconds from the start of `act` until a watch shows an object for which `is_done` holds.
pub fn time_until(
    cluster: &Cluster,
    kind: &str,
    namespace: &str,
    act: impl FnOnce(),
    mut is_done: impl FnMut(&Json) -> bool,
) -> f64 {
    let collection = path(kind, namespace, "");
    let listed = cluster
        .request("GET", &format!("{collection}?limit=1"), &Json::Null)
        .unwrap();
    let watch_from = |object: &Json| {
        let version = object["metadata"]["resourceVersion"].as_str().unwrap();
        let url = format!("{collection}?watch=true&timeoutSeconds=1800&resourceVersion={version}");
        let request = axum::http::Request::get(url).body(Vec::new()).unwrap();
        Box::pin(
            RUNTIME
                .block_on(cluster.client.request_stream(request))
                .unwrap()
                .lines(),
        )
    };
    let mut events = watch_from(&listed);
    let mut last: Option<Json> = None;
    milliseconds(|| {
        act();
        while !last.as_ref().is_some_and(&mut is_done) {
            let mut next = RUNTIME.block_on(events.next());
            // The API server ends a watch that falls behind.
            if let (None, Some(last)) = (&next, &last) {
                events = watch_from(last);
                next = RUNTIME.block_on(events.next());
            }
            let mut event: Json =
                serde_json::from_str(&next.expect("it never happened").unwrap()).unwrap();
            assert_ne!(event["type"], "ERROR", "{event}");
            last = Some(event["object"].take());
        }
    })
}

/// 40-character values, ten to a map.
pub fn values_yaml(count: usize) -> String {
    let entry = |index: usize| {
        let heading = if index.is_multiple_of(10) {
            format!("group{}:\n", index / 10)
        } else {
            String::new()
        };
        format!(
            "{heading}  key{}: v{}\n",
            index % 10,
            &hex::encode(rand::random::<[u8; 20]>())[1..]
        )
    };
    (0..count).map(entry).collect()
}

//! Charts that helm must not be given.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use flux_sops_release::helm::schema::inspect;

#[track_caller]
fn assert_refused(chart: &[u8], cause: &str) {
    let message = inspect(&mut &chart[..], &[])
        .expect_err("it was accepted")
        .to_string();
    assert!(
        message.contains(cause),
        "{cause:?} is not in: {message:.2000}"
    );
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn header(name: &str, size: usize) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_path(name).unwrap();
    header.set_entry_type(tar::EntryType::Regular);
    header.set_size(size as u64);
    header.set_cksum();
    header
}

fn archive(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, content) in files {
        builder
            .append(&header(name, content.len()), *content)
            .unwrap();
    }
    gzip(&builder.into_inner().unwrap())
}

/// A file of zeros. Gzip members can be joined, so one megabyte is compressed once.
fn zeros(name: &str, mebibytes: usize) -> Vec<u8> {
    [
        gzip(header(name, mebibytes << 20).as_bytes()),
        gzip(&vec![0; 1 << 20]).repeat(mebibytes),
    ]
    .concat()
}

fn chart(path: &str, content: &[u8]) -> Vec<u8> {
    archive(&[
        ("shop/Chart.yaml", b"{name: shop, version: 1.0.0}"),
        (&format!("shop/{path}"), content),
    ])
}

/// A chart with this schema as its own, in a subchart's folder, and in subcharts packed once and
/// twice.
fn charts_with(schema: &str) -> [Vec<u8>; 4] {
    let own = chart("values.schema.json", schema.as_bytes());
    let packed = chart("charts/db-1.0.0.tgz", &own);
    [
        own,
        chart("charts/db/values.schema.json", schema.as_bytes()),
        chart("charts/app.tgz", &packed),
        packed,
    ]
}

#[test]
fn schema_that_refers_outside_itself() {
    for schema in [
        r#"{"$ref": "file:///nowhere/key.json"}"#,
        r#"{"properties": {"a": {"allOf": [{"$ref": "https://schemas.invalid/a.json#/b"}]}}}"#,
        r#"{"\u0024ref": "other.json"}"#,
        r#"{"$schema": "https://schemas.invalid/draft"}"#,
    ] {
        for chart in charts_with(schema) {
            assert_refused(&chart, "$ref or $schema to a file or URL");
        }
    }
}

#[test]
fn schema_that_refers_to_itself_is_accepted() {
    let schema = r##"{"$schema": "http://json-schema.org/draft-07/schema#", "$ref": "#/$defs/a", "$defs": {"a": {}}}"##;
    for chart in charts_with(schema) {
        assert_eq!(inspect(&mut &chart[..], &[]).unwrap().name, "shop");
    }
}

#[test]
fn gzip_bomb_in_a_subchart() {
    let chart = chart("charts/db.tgz", &zeros("db/b", 8).repeat(100));
    assert_refused(&chart, "the chart unpacks to more than 100 MiB");
}

/// Entries outside a top folder are not a chart's files, but unpacking them takes as long.
#[test]
fn gzip_bombs_beside_the_files_of_subcharts() {
    let bomb = zeros("b", 900);
    let chart = archive(&[("shop/charts/db.tgz", &bomb[..]); 20]);
    assert_refused(&chart, "the chart unpacks to more than 100 MiB");
}

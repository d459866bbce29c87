//! Artifacts and charts that must not be unpacked or used.

use flux_sops_values::Error;
use flux_sops_values::archive::Snapshot;
use flux_sops_values::helm::schema::inspect;
use flux_sops_values::paths::Root;
use flux_sops_values::pipeline::ValuesFile;
use tar::EntryType;

use crate::{VALID, archive, assert_refused, gzip, header};

fn find(gzipped: &[u8]) -> Result<ValuesFile, Error> {
    let listed = "a.yaml".to_owned();
    Root::Source.find(&listed, &Snapshot::wanting(&Root::Source, [&listed]).read(&Root::Source, gzipped)?)
}

/// An entry of zeros. Gzip members can be joined, so one megabyte is compressed once.
fn zeros(name: &str, kind: EntryType, mebibytes: usize) -> Vec<u8> {
    [gzip(header(name, kind, (mebibytes as u64) << 20).as_bytes()), gzip(&vec![0; 1 << 20]).repeat(mebibytes)].concat()
}

#[test]
fn gzip_bomb_in_one_entry() {
    assert_refused(find(&zeros("b", EntryType::Regular, 4096)), "unpacks to more than 1 GiB");
}

#[test]
fn gzip_bomb_in_many_entries() {
    assert_refused(find(&zeros("b", EntryType::Regular, 8).repeat(512)), "unpacks to more than 1 GiB");
}

#[test]
fn gzip_bomb_in_a_header() {
    for kind in [EntryType::GNULongName, EntryType::XHeader] {
        assert_refused(find(&zeros("b", kind, 900)), "header is larger than 1 MiB");
    }
}

#[test]
fn gzip_bomb_of_empty_files() {
    let thousand = gzip(&header("b", EntryType::Regular, 0).as_bytes().repeat(1000));
    assert_refused(find(&thousand.repeat(2000)), "more than 250000 entries");
}

#[test]
fn oversized_listed_file() {
    assert_refused(
        find(&zeros("a.yaml", EntryType::Regular, 17)),
        "a.yaml: limit exceeded: the file is larger than 16",
    );
}

#[test]
fn listed_file_that_is_a_link() {
    for kind in [EntryType::Symlink, EntryType::Link] {
        let mut builder = tar::Builder::new(Vec::new());
        builder.append(&header("b.yaml", EntryType::Regular, 4), &b"a: 1"[..]).unwrap();
        builder.append_link(&mut header("", kind, 0), "a.yaml", "b.yaml").unwrap();
        assert_refused(find(&gzip(&builder.into_inner().unwrap())), "a.yaml: it is a link");
    }
}

#[test]
fn listed_file_that_appears_twice() {
    let file = VALID.as_bytes();
    assert_eq!(&*find(&archive(&[("./a.yaml", file)])).unwrap().content, file);
    for again in ["a.yaml", "./a.yaml", "/a.yaml"] {
        assert_refused(find(&archive(&[("a.yaml", file), (again, file)])), "a.yaml: it appears twice");
    }
}

#[test]
fn entry_that_climbs() {
    assert_refused(find(&archive(&[("b/../a.yaml", b"")])), "whose path holds `..`");
}

fn chart(path: &str, content: &[u8]) -> Vec<u8> {
    archive(&[("shop/Chart.yaml", b"{name: shop, version: 1.0.0}"), (&format!("shop/{path}"), content)])
}

/// A chart with this schema as its own, in a subchart's folder, and in subcharts packed once and
/// twice.
fn charts_with(schema: &str) -> [Vec<u8>; 4] {
    let own = chart("values.schema.json", schema.as_bytes());
    let packed = chart("charts/db-1.0.0.tgz", &own);
    [own, chart("charts/db/values.schema.json", schema.as_bytes()), chart("charts/app.tgz", &packed), packed]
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
            assert_refused(inspect(&mut &chart[..], &[]), "$ref or $schema to a file or URL");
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
    let chart = chart("charts/db.tgz", &zeros("db/b", EntryType::Regular, 8).repeat(100));
    assert_refused(inspect(&mut &chart[..], &[]), "the chart unpacks to more than 100 MiB");
}

/// Entries outside a top folder are not a chart's files, but unpacking them takes as long.
#[test]
fn gzip_bombs_beside_the_files_of_subcharts() {
    let bomb = zeros("b", EntryType::Regular, 900);
    let chart = archive(&[("shop/charts/db.tgz", &bomb[..]); 20]);
    assert_refused(inspect(&mut &chart[..], &[]), "the chart unpacks to more than 100 MiB");
}

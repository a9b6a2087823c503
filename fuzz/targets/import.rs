//! FORMATS names the readers. What one accepts must print as one Wiki record a node, and its
//! fields must read back from JSON.

#![no_main]

use std::{
    io::{Cursor, Write},
    sync::LazyLock,
};

use jiff::tz::TimeZone;
use serde_json::{Value, json};
use wikigate_core::{
    import::{self, Format, Import},
    inventory::{Field, Planner, Pool, Snapshot},
    time::UnixSeconds,
    wiki::{
        Dialect,
        nodes::{Level, Printer, Style},
    },
};
use zip::{ZipWriter, write::SimpleFileOptions};

/// A larger cluster shows nothing new, and slows the search.
const MAX_CHECKED_NODES: usize = 100;

static FORMATS: LazyLock<Vec<Format>> = LazyLock::new(|| {
    let names = std::env::var("FORMATS").unwrap();
    names
        .split(',')
        .map(|name| Format::named(name).unwrap())
        .collect()
});

// Most inputs are refused, which is right. Only a panic, a hang or a failed check is a finding.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (text, _) = import::decode(bytes);
    drop(Format::detect(&text));

    for &format in FORMATS.iter() {
        let read = |bytes: &[u8]| import::read(bytes, Some(format), &TimeZone::UTC);
        check(read(bytes));

        match format {
            Format::SlurmJson | Format::Scontrol => check(import::read_live(&text, format)),
            Format::Xlsx => check(read(&workbook_with_sheet(bytes))),
            _ => {}
        }
    }
});

fn check(import: Result<Import, import::Error>) {
    let Some(import) = import
        .ok()
        .filter(|import| import.rows.len() <= MAX_CHECKED_NODES)
    else {
        return;
    };
    let snapshot = inventory(&import);

    for dialect in [Dialect::Maui, Dialect::Moab] {
        let style = Style::Wiki(dialect);
        let printer = Printer {
            style,
            level: Level::Full,
            hidden_partitions: &[],
        };
        let (records, count) = printer.unfolded(snapshot.nodes());

        let unquoted = records.split('"').step_by(2);
        assert_eq!(
            unquoted
                .map(|text| text.matches('#').count())
                .sum::<usize>(),
            count
        );
    }

    let exported = export(&snapshot);
    let again = import::read(exported.as_bytes(), None, &TimeZone::UTC).unwrap();
    assert_eq!(export(&inventory(&again)), exported);
}

fn inventory(import: &Import) -> Snapshot {
    let empty = Snapshot::default();
    let mut pool = Pool::default();
    let mut planner = Planner::new(&empty, &mut pool, UnixSeconds(0));

    import.plan(&mut planner, |_| true);
    empty.after(&planner.finish().unwrap().steps, 1)
}

fn export(snapshot: &Snapshot) -> String {
    let documents = snapshot.nodes().map(|node| {
        let mut document = json!({"name": node.name, "state": node.info.state()});
        for field in Field::shown() {
            document[field.name()] = node.info.value(field).to_json();
        }
        document
    });

    documents.collect::<Value>().to_string()
}

/// Nearly any change to an archive's bytes fails its checksum, so the input is packed here.
fn workbook_with_sheet(sheet: &[u8]) -> Vec<u8> {
    let link = |kind: &str, target: &str| {
        let kind =
            format!("http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}");
        format!(
            r#"<Relationships><Relationship Id="a" Type="{kind}" Target="{target}"/></Relationships>"#
        )
    };

    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (path, content) in [
        (
            "_rels/.rels",
            link("officeDocument", "xl/workbook.xml").as_bytes(),
        ),
        (
            "xl/_rels/workbook.xml.rels",
            link("worksheet", "worksheets/a.xml").as_bytes(),
        ),
        (
            "xl/workbook.xml",
            br#"<workbook><sheets><sheet name="a" r:id="a"/></sheets></workbook>"#,
        ),
        (
            "xl/sharedStrings.xml",
            b"<sst><si><t>name</t></si><si><t>cpus</t></si></sst>",
        ),
        ("xl/worksheets/a.xml", sheet),
    ] {
        archive.start_file(path, stored).unwrap();
        archive.write_all(content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

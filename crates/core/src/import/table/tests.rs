use std::io::{Cursor, Write};

use serde_json::json;
use zip::{ZipWriter, write::SimpleFileOptions};

use crate::import::testing::{assert_import, assert_nodes, assert_refused, import, nodes};

const CSV: &str = "\
name,state,cpus,memory_mb,features,reason
c[1-2],idle,8,16000,\"ib,ssd\",
c3,drained,4,8000,,Lüfter
";

#[test]
fn a_table_saved_another_way_gives_the_same_nodes() {
    assert_nodes(
        CSV,
        json!({
            "c[1-2]": {"state": "idle", "cpus": 8, "features": ["ib", "ssd"], "reason": null},
            "c3": {"state": "drained", "memory_mb": 8000, "features": [], "reason": "Lüfter"},
        }),
    );

    for saved in [
        "Nodes of hall B;;;;;\n\nName;STATE;CPUs;Memory (MB);Features;Reason\n\
         c[1-2];Idle;8;16000;ib,ssd;\n;;;;;\nc3;DRAINED;4,0;8000;;Lüfter",
        "\tnode\tstate\tcpus\tmemory_mb\tfeatures\treason\n\
         0\tc1, c2\tidle\t8.0\t16000\tib, ssd\t\n1\t c3 \tdrained\t4\t8000\t\tLüfter\n",
        "| Host | Nodes | State | CPUs | Memory MB | Features | Reason |\n|:--|--:|--|--|--|--|--|\n\
         | c[1-2] | 2 | idle | 8 | 16000 | ib,ssd | none |\n\
         | c3 | 1 | drained | 4 | 8000 | (null) | Lüfter |\n",
    ] {
        assert_eq!(nodes(&import(saved)), nodes(&import(CSV)), "{saved}");
    }
}

#[test]
fn slurms_marks_are_not_values() {
    assert_nodes(
        "node,state,partition,features\nn1,mix,\"work*,gpu\",(null)\nn2,idle*,n/a,none",
        json!({
            "n1": {"state": "running", "partitions": ["work", "gpu"], "features": []},
            "n2": {"state": "down", "partitions": [], "features": []},
        }),
    );
}

#[test]
fn an_unclear_table_is_refused_with_the_cause() {
    for (file, cause) in [
        (
            &b"name,cpus,memory_gb\nc1,8,16"[..],
            "\"memory_gb\" is unclear",
        ),
        (
            b"name;cpus;memory_mb\nc1;8;16.000",
            "line 2: memory_mb: \"16.000\"",
        ),
        (b"name,cpus,features\nc1,8,ib,ssd", "needs quotes"),
        (b"name,cpus\nc1,8\nTotal,8", "row of totals"),
        (b"name,cpus,state\nSpares,,\nc1,8,idle", "a note"),
        (b"name,cpus\nc[1-4] spare,8", "remark"),
        (b"name,cpus\n\"c[1-4], retired\",8", "remark"),
        (b"partition,nodes,cpus\nmain,14,32", "like a count"),
        (b"name,cpus\nc1,8\nc1,4", "also on line 2"),
        (
            b"name,reason\nc1,\"fan\nc2,disk",
            "line 2: a quote is not closed",
        ),
        (b"name,reason\nc1,L\xfcfter", "not UTF-8"),
        (b"Dear colleague,", "not recognised"),
        (b"", "empty"),
    ] {
        assert_refused(file, cause);
    }
}

#[test]
fn a_row_of_commas_is_refused_at_the_limit() {
    assert_refused(
        format!("name,cpus\n{}", ",".repeat(20_000)),
        "line 2: the row is over the limit",
    );
}

#[test]
fn the_first_sheet_with_a_header_is_read() {
    let table = sheet(&[
        &["Hall B"],
        &[],
        &["", "Host", "CPUs", "Features"],
        &["", "v[1-2]", "32"],
    ]);

    let import = import(workbook(&[&sheet(&[&["Read me"]]), &table]));

    assert_import(&import, json!({"v[1-2]": {"cpus": 32, "features": []}}));
    assert_eq!(import.notes, ["only the sheet \"s1\" is read"]);
}

#[test]
fn a_workbook_that_would_be_misread_is_refused() {
    let table = sheet(&[&["name", "cpus"], &["v1", "32"], &["v2"]]);
    let merged = format!(r#"{table}<mergeCells><mergeCell ref="B2:B3"/></mergeCells>"#);
    let broken = table.replace(r#"><v>32<"#, r#" t="e"><v>#REF!<"#);

    assert_refused(workbook(&[&merged]), "line 2: cells are merged");
    assert_refused(workbook(&[&broken]), "line 2: a cell holds the error #REF!");
    assert_refused(&workbook(&[&table])[..100], "save it as .xlsx or CSV");
}

#[test]
fn a_formula_counts_only_once_it_has_been_calculated() {
    let table = sheet(&[&["name", "cpus", "notes"], &["v1", "32", "7"]]);
    let with_result = |result: &str| table.replace("<v>32</v>", &format!("<f>2*16</f>{result}"));
    let by_library = |cells: &str| workbook_with(&[cells], r#"<calcPr fullCalcOnLoad="1"/>"#);

    for result in ["", "<v/>"] {
        assert_refused(workbook(&[&with_result(result)]), "line 2: a formula");
    }
    assert_refused(by_library(&with_result("<v>0</v>")), "line 2: a formula");

    assert_nodes(
        workbook(&[&with_result("<v>0</v>")]),
        json!({"v1": {"cpus": 0}}),
    );
    let in_unread_column = table.replace("<v>7</v>", "<f>B2</f>");
    assert_nodes(by_library(&in_unread_column), json!({"v1": {"cpus": 32}}));
}

#[test]
fn a_small_workbook_with_millions_of_empty_texts_is_refused() {
    let table = workbook(&[&sheet(&[&["name"], &["v1"]])]);
    let mut archive = ZipWriter::new_append(Cursor::new(table)).unwrap();
    archive
        .start_file("xl/sharedStrings.xml", SimpleFileOptions::default())
        .unwrap();
    write!(archive, "<sst>{}</sst>", "<si/>".repeat(4_000_001)).unwrap();

    assert_refused(
        archive.finish().unwrap().into_inner(),
        "over 4,000,000 texts",
    );
}

/// The XML of a sheet's cells. A text that is a number becomes one.
fn sheet(rows: &[&[&str]]) -> String {
    let mut xml = String::from("<sheetData>");
    for (number, row) in (1..).zip(rows) {
        xml += &format!(r#"<row r="{number}">"#);
        for (letter, text) in ('A'..).zip(*row).filter(|(_, text)| !text.is_empty()) {
            let kind = if text.parse::<u32>().is_ok() {
                ""
            } else {
                r#" t="str""#
            };
            xml += &format!(r#"<c r="{letter}{number}"{kind}><v>{text}</v></c>"#);
        }
        xml += "</row>";
    }
    xml + "</sheetData>"
}

fn workbook(sheets: &[&str]) -> Vec<u8> {
    workbook_with(sheets, "")
}

fn workbook_with(sheets: &[&str], settings: &str) -> Vec<u8> {
    const TYPES: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let link = |id: &str, kind: &str, target: &str| {
        format!(r#"<Relationship Id="{id}" Type="{TYPES}/{kind}" Target="{target}"/>"#)
    };

    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |path: &str, xml: String| {
        archive
            .start_file(path, SimpleFileOptions::default())
            .unwrap();
        archive.write_all(xml.as_bytes()).unwrap();
    };

    let mut names = String::new();
    let mut links = String::new();
    for (index, cells) in sheets.iter().enumerate() {
        let name = format!("s{index}");
        names += &format!(r#"<sheet name="{name}" r:id="{name}"/>"#);
        links += &link(&name, "worksheet", &format!("worksheets/{name}.xml"));
        add(
            &format!("xl/worksheets/{name}.xml"),
            format!("<worksheet>{cells}</worksheet>"),
        );
    }

    let root = link("root", "officeDocument", "xl/workbook.xml");
    add(
        "_rels/.rels",
        format!("<Relationships>{root}</Relationships>"),
    );
    add(
        "xl/_rels/workbook.xml.rels",
        format!("<Relationships>{links}</Relationships>"),
    );
    add(
        "xl/workbook.xml",
        format!("<workbook><sheets>{names}</sheets>{settings}</workbook>"),
    );
    archive.finish().unwrap().into_inner()
}

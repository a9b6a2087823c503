//! The tables here have the padding that sinfo 22.05 gives them.

use serde_json::json;

use crate::import::testing::{assert_import, assert_nodes, assert_refused, import};

#[test]
fn the_default_table_gives_states_and_partitions() {
    assert_nodes(
        "\
PARTITION          AVAIL  TIMELIMIT  NODES  STATE NODELIST
batch*                up   infinite      2  drain n[2,4]
batch*                up   infinite      1    mix n1
batch*                up   infinite      1  down* n3
batch*                up   infinite      1   plnd n5
averylongpartition inact   infinite      1    mix n1
empty                 up   infinite      0    n/a ",
        json!({
            "n1": {"state": "running", "partitions": ["batch", "averylongpartition"],
                "closed_partitions": ["averylongpartition"]},
            "n[2,4]": {"state": "drained", "partitions": ["batch"]},
            "n3": {"state": "down"},
            "n5": {"state": "idle"},
        }),
    );
}

#[test]
fn a_value_that_fills_its_column_is_left_out() {
    let table = "\
Fri Jan 01 09:34:03 2027
NODELIST     NODES PARTITION       STATE CPUS    S:C:T MEMORY TMP_DISK WEIGHT AVAIL_FE REASON              
longername01     1    batch*     unknown 8       2:2:2 200000        0      1 alpha,be none                
n2               1    batch*     drained 4       4:1:1   1000        0      1  fast,ib a rather long reason
n3               1    batch*        down 4       4:1:1   1000        0      1   (null) no  link            
";
    let trimmed: String = table
        .lines()
        .flat_map(|line| [line.trim_end(), "\n"])
        .collect();

    for table in [table, &trimmed] {
        let import = import(table);
        assert_import(
            &import,
            json!({
                "longername01": {"cpus": 8, "memory_mb": null, "features": [], "reason": null},
                "n2": {"memory_mb": 1000, "features": ["fast", "ib"], "reason": null},
                "n3": {"state": "down", "partitions": ["batch"], "reason": "no  link"},
            }),
        );
        assert_eq!(import.notes.len(), 3, "{:?}", import.notes);
    }
}

#[test]
fn widths_are_found_in_other_formats() {
    for table in [
        "NODELIST             MEMORY     GRES      \n\
         n1                   2000000    scratch:78\n\
         n2                   500        gpu:2     ",
        "NODELIST            GRES      MEMORY              \n\
         n1                  scratch:782000000             \n\
         n2                  gpu:2     500                 ",
        "NODELIST|GRES      |MEMORY\nn1|scratch:78|2000000\nn2|gpu:2     |500",
        "NODELIST MEMORY GRES      \nn1 2000000 scratch:78\nn2 500 gpu:2     ",
    ] {
        assert_nodes(
            table,
            json!({"n1": {"memory_mb": 2000000, "gres": ""}, "n2": {"gres": "gpu:2"}}),
        );
    }
}

#[test]
fn a_format_with_the_built_in_headings_can_still_cut_a_partition() {
    for table in [
        "NODELIST              NODES PARTITION STATE\n\
         node00001                 1 interacti idle\n\
         node00002                 1 batch*    idle",
        "NODELIST  NODES PARTITION STATE\n\
         node00001      1 interacti idle\n\
         node00002      1 batch*    idle",
    ] {
        assert_nodes(
            table,
            json!({"node00001": {"partitions": []}, "node00002": {"partitions": ["batch"]}}),
        );
    }
}

#[test]
fn no_break_spaces_are_padding() {
    assert_nodes(
        "NODELIST   REASON    \nn1         fan       ".replace("  ", "\u{a0} "),
        json!({"n1": {"reason": "fan"}}),
    );
}

#[test]
fn without_widths_nothing_is_cut_and_a_reason_may_hold_the_delimiter() {
    for (table, reason) in [
        (
            "NODELIST REASON STATE CPUS(A/I/O/T)\nnode0001 a b drng 2/0/2/4",
            "a b",
        ),
        (
            "NODELIST|REASON|STATE|CPUS(A/I/O/T)\nnode0001|a|b|drng|2/0/2/4",
            "a|b",
        ),
    ] {
        assert_nodes(
            table,
            json!({"node0001": {"state": "draining", "reason": reason, "cpus": 4,
                "cpus_allocated": 2}}),
        );
    }
}

#[test]
fn the_least_of_several_nodes_is_not_each_ones_value() {
    assert_nodes(
        "PARTITION|CPUS|MEMORY|NODELIST\nall|16+|1000|n[1-2]\nbig|64|1000|n2",
        json!({"n1": {"cpus": null, "memory_mb": 1000}, "n2": {"cpus": 64}}),
    );
}

#[test]
fn a_table_that_does_not_name_its_nodes_in_full_is_refused() {
    assert_refused(
        "NODELIST   CPUS \nn1         4    \ncompute-00 8    ",
        "line 3: sinfo may have cut",
    );
    assert_refused("PARTITION  NODES\nmain          14", "only a count");
    assert_refused(
        "NODELIST,GRES,AVAIL_FEATURES\nn1,gpu:1,mps:1,ib",
        "does not fit",
    );
    assert_refused("NODELIST|CPUS\nn1|8\nTotal|8", "row of totals");
    assert_refused("NODELIST|CPUS\nn1|1.6E+01", "not a whole number");
    assert_refused("NODELIST|STATE\nn1|idle\nn1|down", "also on line 2");
}

#[test]
fn the_json_form_is_put_together_from_its_entries() {
    let entry = |partition: &str, nodes: &[&str], most_cpus: u32| {
        json!({"node": {"state": ["MIXED", "DRAIN"]}, "nodes": {"nodes": nodes},
            "cpus": {"minimum": 4, "maximum": most_cpus, "allocated": 3},
            "memory": {"minimum": 8000, "maximum": 8000},
            "features": {"total": "ib,ssd"}, "gres": {"total": "gpu:2", "used": "gpu:1(IDX:0)"},
            "reason": {"description": "fan", "user": "root", "time": 1700000000},
            "partition": {"name": partition, "partition": {"state": ["UP"]}}})
    };
    let entries = [
        entry("all", &["a1", "a2"], 8),
        entry("small", &["a1"], 4),
        entry("no", &[], 4),
    ];

    assert_nodes(
        json!({"sinfo": entries, "errors": []}).to_string(),
        json!({
            "a1": {"cpus": 4, "cpus_allocated": 3, "partitions": ["all", "small"]},
            "a2": {"state": "draining", "cpus": null, "cpus_allocated": null, "memory_mb": 8000,
                "features": ["ib", "ssd"], "gres_allocated": "gpu:1", "reason_by": "root"},
        }),
    );
}

#[test]
fn a_count_of_cpus_is_read_under_a_heading_of_three_letters() {
    assert_nodes(
        "NODES CPU NODELIST\n2     16  a[1-2]\n",
        json!({"a[1-2]": {"cpus": 16}}),
    );
}

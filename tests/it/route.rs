//! `wikigate route`, and topology files on disk.

use serde_json::{Value, json};

use crate::support::{Setup, assert_has, run};

#[test]
fn the_command_needs_no_server() {
    let route = |output| {
        let arguments = ["route", "n[1-5]", "--width", "2", "-o", output];
        run(&mut Setup::new().command(&arguments))
    };

    assert_eq!(
        serde_json::from_str::<Value>(&route("json")).unwrap(),
        json!([
            {"node": "n1", "parent": null, "backup": null},
            {"node": "n2", "parent": "n1", "backup": null},
            {"node": "n3", "parent": "n1", "backup": "n2"},
            {"node": "n4", "parent": null, "backup": null},
            {"node": "n5", "parent": "n4", "backup": null},
        ])
    );
    assert_has(
        route("tree"),
        "├── n1\n│   ├── n2  (backup: gateway)\n│   └── n3  (backup: n2)\n└── n4\n",
    );
}

#[test]
fn a_topology_can_include_other_files() {
    let setup = Setup::new();
    setup.write("west.conf", "SwitchName=west Nodes=n[2,4]\n");
    let main = setup.write(
        "topology.conf",
        "SwitchName=east Nodes=n[1,3]\nInclude west.conf\n",
    );

    let arguments = ["route", "n[1-4]", "--width", "2", "--topology", &main];
    let tree = run(&mut setup.command(&arguments));

    assert_has(
        tree,
        "├── n1\n│   └── n3  (backup: gateway)\n└── n2\n    └── n4",
    );
}

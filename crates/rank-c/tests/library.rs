//! The header and the library, as a C program meets them.

use std::{env, fs, path::Path, process::Command};

const HEADER: &str = "include/wikigate_rank.h";

#[test]
fn the_header_is_up_to_date() {
    let config = cbindgen::Config::from_file("cbindgen.toml").unwrap();
    let builder = cbindgen::Builder::new()
        .with_config(config)
        .with_src("src/lib.rs");
    let fresh = Path::new(env!("CARGO_TARGET_TMPDIR")).join("wikigate_rank.h");
    builder.generate().unwrap().write_to_file(&fresh);

    assert!(
        fs::read(&fresh).unwrap() == fs::read(HEADER).unwrap(),
        "copy {} to crates/rank-c/{HEADER}",
        fresh.display()
    );
}

#[test]
#[ignore = "needs `cargo build --lib --examples`"]
fn outside_a_job_a_c_program_is_a_single_rank() {
    let test = env::current_exe().unwrap();
    let libraries = test.ancestors().nth(2).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("alone");

    let mut compiler = Command::new("cc");
    compiler.args(["-Wall", "-Werror", "tests/alone.c", "-lwikigate_rank"]);
    compiler.arg("-I").arg(libraries);
    compiler.arg("-L").arg(libraries).arg("-o").arg(&program);
    assert!(compiler.status().unwrap().success());

    let status = Command::new(program)
        .env("LD_LIBRARY_PATH", libraries)
        .status();
    assert!(status.unwrap().success());
}

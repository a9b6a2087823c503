//! Puts the header beside the library, so that one folder serves a C compiler's `-I` and `-L`.

use std::{env, error::Error, fs, path::PathBuf};

const HEADER: &str = "include/wikigate_rank.h";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={HEADER}");

    // Cargo names only a folder below `build`, which lies beside the finished libraries.
    let scratch = PathBuf::from(env::var("OUT_DIR")?);
    let build = scratch.ancestors().find(|folder| folder.ends_with("build"));
    let build = build.ok_or("cannot tell where Cargo puts the library")?;

    fs::copy(HEADER, build.with_file_name("wikigate_rank.h"))?;
    Ok(())
}

//! Builds the PMI client library for Open MPI, which the agent carries inside its own binary.

use std::{env, error::Error, path::PathBuf};

const SOURCE: &str = "src/launch/pmi_client.c";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={SOURCE}");
    let library = PathBuf::from(env::var("OUT_DIR")?).join("libwikigate_pmi.so");

    // The `cc` crate builds only static libraries, so it is asked just for the compiler.
    let mut compiler = cc::Build::new().try_get_compiler()?.to_command();
    let status = compiler
        .args(["-shared", SOURCE, "-o"])
        .arg(library)
        .status()?;

    if !status.success() {
        return Err(format!("{SOURCE} did not compile").into());
    }
    Ok(())
}

fn main() {
    // The migrations are compiled in, and Cargo does not notice a new file by itself.
    println!("cargo:rerun-if-changed=migrations");
}

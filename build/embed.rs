//! Lists the library's own files, so that the command can build lifted source without a registry or a checkout.

use std::{
    error::Error,
    fmt::Write,
    fs, io,
    path::{Path, PathBuf},
};

pub fn generate() -> Result<String, Box<dyn Error>> {
    let mut files = Vec::new();
    for root in ["Cargo.toml", "Cargo.lock", "build.rs", "build", "proto", "src", "templates"] {
        println!("cargo::rerun-if-changed={root}");
        collect(Path::new(root), &mut files)?;
    }
    files.sort();
    let mut list = String::from("&[\n");
    for file in files {
        let name = file.to_string_lossy().replace('\\', "/");
        writeln!(list, "({name:?}, include_bytes!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {name:?}))),")?;
    }
    Ok(list + "]")
}

fn collect(path: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| collect(&entry?.path(), files));
    }
    if path
        .extension()
        .is_some_and(|ending| ["rs", "toml", "lock", "proto", "tsv", "in", "css"].iter().any(|e| ending == *e))
    {
        files.push(path.to_owned());
    }
    Ok(())
}

//! Generates the operator functions, and the copy of the library that the command carries.

#[path = "build/bounds.rs"]
mod bounds;
#[path = "build/embed.rs"]
mod embed;
#[path = "build/operator_docs.rs"]
mod operator_docs;
#[path = "build/operators.rs"]
mod operators;

// The generator and the lifter must agree on every name and signature, so they share these modules.
#[allow(dead_code)]
#[path = "src/schema/spelling.rs"]
mod spelling;
#[allow(dead_code)]
#[path = "src/schema/table.rs"]
mod table;
#[allow(dead_code)]
#[path = "src/types.rs"]
mod types;

use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    println!("cargo::rerun-if-changed=proto");
    if env::var_os("CARGO_FEATURE_RUNTIME_LINKED").is_some() {
        fs::write(out.join("operators.rs"), operators::generate()?)?;
    }
    if env::var_os("CARGO_FEATURE_CLI").is_some() {
        fs::write(out.join("library.rs"), embed::generate()?)?;
    }
    Ok(())
}

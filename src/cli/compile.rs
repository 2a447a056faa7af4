//! Compiles lifted sources into programs.
//!
//! Cargo builds the library once, in the user's cache. Each program is then one call of `rustc`, without optimisation:
//! a source runs only to record its graph.

use std::{
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use super::{
    build_folder::{self, BuiltLibrary},
    child::{output_of, tool},
};
use crate::{Result, error::Context, files::folder_of};

pub(super) struct Compiler {
    /// Both tools run here, so that rustup picks one toolchain for them wherever the user stands.
    pub folder: PathBuf,
    library: BuiltLibrary,
}

impl Compiler {
    /// Builds the library unless the cache has it.
    pub fn ready() -> Result<Self> {
        let folder = build_folder::path()?;
        Ok(Self { library: build_folder::built_library(&folder)?, folder })
    }

    /// Compiles sources into one program. The inner error holds the compiler's messages.
    pub fn compile(&self, sources: &[&Path], program: &Path, flags: &[&str]) -> Result<Result<(), String>> {
        let (mut main, mut list) = (String::new(), String::new());
        for (index, source) in sources.iter().enumerate() {
            let path = std::path::absolute(source)?;
            let path =
                path.to_str().ok_or_else(|| error!(Usage, "{}: rustc needs a path in UTF-8", source.display()))?;
            main += &format!("#[path = {path:?}]\nmod model_{index};\n");
            list += &format!("        Source::of::<model_{index}::Model>(),\n");
        }
        main += &format!(
            "use onnx_lift::runner::*;\nfn main() -> std::process::ExitCode {{\n    serve(&[\n{list}    ])\n}}\n"
        );
        let main_path = program.with_extension("rs");
        fs::write(&main_path, main).in_file(&main_path)?;

        let joined = |start: &str, path: &Path, end: &str| {
            [start.as_ref(), path.as_os_str(), end.as_ref()].into_iter().collect::<OsString>()
        };
        let mut rustc = tool("RUSTC", "rustc", &self.folder);
        rustc
            .args([
                "--edition=2024",
                "--crate-name=model",
                "--cap-lints=allow",
                "-Cstrip=debuginfo",
                "-Cdebug-assertions=off",
            ])
            .args(flags);
        rustc.arg(joined("--extern=onnx_lift=", &self.library.rlib, "")).arg(joined(
            "-Ldependency=",
            folder_of(&self.library.rlib),
            "",
        ));
        // Messages and `file:line` then name a source as the user did.
        rustc.arg(joined("--remap-path-prefix=", &env::current_dir()?, "="));
        let output = output_of(rustc.arg(&main_path).arg("-o").arg(program))?;
        Ok(if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) })
    }
}

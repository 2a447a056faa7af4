//! The folder in which the command builds the library never leaves a user stuck.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    cli::dense_case,
    support::{Finished, assert_mentions},
};

fn files_in(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn zero(path: &Path) {
    fs::write(path, vec![0; fs::metadata(path).unwrap().len() as usize]).unwrap();
}

/// One test, because each build takes a minute.
#[test]
fn a_damaged_build_in_a_path_with_a_comma_is_rebuilt_and_old_ones_go() {
    let (scratch, _) = dense_case();
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache, of=mine");
    let runtime = scratch.run("runtime show --path").succeeds();
    let run = || {
        let mut command = scratch.command("run model.rs -i x=x.npy");
        // Nothing here needs a fast library.
        command.env("ONNX_LIFT_CACHE", &cache).env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0");
        let finished = Finished::of(command.env("ORT_DYLIB_PATH", runtime.trim()));
        let progress = finished.stderr.clone();
        assert_mentions(&finished.succeeds(), &["y = f32[1, 16]"]);
        progress
    };
    let old = cache.join("build/library-0123456789abcdef");
    fs::create_dir_all(&old).unwrap();
    run();
    assert!(!old.exists());
    assert_eq!(run(), "");

    files_in(&cache.join("build/programs"))
        .iter()
        .filter(|file| file.extension().is_none() && file.is_file())
        .for_each(|file| zero(file));
    assert_eq!(run(), "Compiling model.rs\n");

    let dependencies = files_in(&cache.join("build/target/release/deps"));
    let is_linked =
        |file: &&PathBuf| file.to_string_lossy().contains("libhalf-") && file.extension().unwrap() == "rlib";
    zero(dependencies.iter().find(is_linked).unwrap());
    scratch.edit("model.rs", "* 2.0", "* 3.0");
    assert_mentions(&run(), &["Building the onnx-lift library"]);
}

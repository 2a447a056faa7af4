//! No command replaces a user's work, and none leaves anything behind when it is interrupted.

use std::{fs, process::Command};

use onnx_lift::{Lift, Tensor};

use crate::{
    models,
    onnx::*,
    support::{Finished, Scratch, assert_fails, assert_mentions},
};

/// `dense` with another factor, so that it lifts to another source.
fn changed_model() -> ModelProto {
    let mut model = models::dense();
    model.main().initializer[2] = floats("two", &[], &[5.0]);
    model
}

#[test]
fn an_unedited_lift_is_replaced_however_it_was_formatted() {
    let styles = ["max_width=40", "max_width=200,use_small_heuristics=Max", "hard_tabs=true,newline_style=Windows"];
    let models = [models::encoder(6), models::control_flow(), models::containers()];
    for (model, style) in models.into_iter().chain((0..12).map(crate::random::model)).zip(styles.iter().cycle()) {
        let scratch = Scratch::lifted(&model);
        Finished::of(Command::new("rustfmt").args(["--edition=2024", "--config", style]).arg(scratch.path("model.rs")))
            .succeeds();
        models::dense().save(scratch.path("model.onnx"));
        scratch.run("model.onnx -o model.rs").succeeds();
        assert_mentions(&scratch.read("model.rs"), &["leaky_relu(self.dense"]);
    }
}

#[test]
fn any_other_file_stays_unless_it_is_forced() {
    let scratch = Scratch::lifted(&models::dense());
    let lifted = scratch.read("model.rs");
    scratch.write("edited.rs", lifted.replace("* 2.0", "* 3.0"));
    scratch.write("noted.rs", lifted.replace("pub struct Model", "// Mine.\npub struct Model"));
    scratch.write("main.rs", "fn main() {}\n");
    changed_model().save(scratch.path("other.onnx"));
    for (file, cause) in
        [("edited.rs", "edited"), ("noted.rs", "edited"), ("main.rs", "not a"), ("other.onnx", "not a")]
    {
        let before = fs::read(scratch.path(file)).unwrap();
        for path in [file.to_owned(), format!("absent/../{file}")] {
            scratch.run(&format!("model.onnx -o {path} --weights w.safetensors")).refuses(&[file, cause, "--force"]);
        }
        assert_fails(Lift::new(scratch.path("model.onnx")).write(scratch.path(file)), &[file, cause]);
        assert_eq!(fs::read(scratch.path(file)).unwrap(), before);
        assert!(!scratch.path("w.safetensors").exists());
        scratch.run(&format!("model.onnx -o {file} --force")).succeeds();
        assert_eq!(scratch.read(file), lifted);
    }
    scratch.write("empty.rs", "");
    scratch.run("model.onnx -o empty.rs").succeeds();
    scratch.run("model.onnx -o model.onnx --force").refuses(&["another output path"]);
}

#[test]
fn weights_replace_only_a_weights_file() {
    let scratch = Scratch::lifted(&models::dense());
    scratch.put("model.safetensors", &Tensor::scalar(1.0_f32));
    scratch.run("model.onnx -o model.rs --embed").refuses(&["model.safetensors", "--force"]);
    assert_eq!(scratch.get::<f32>("model.safetensors").len(), 1);
    scratch.run("model.onnx -o model.rs --embed --force").succeeds();
    changed_model().save(scratch.path("model.onnx"));
    scratch.run("model.onnx -o model.rs --embed").succeeds();
}

#[test]
fn weights_that_were_tuned_in_place_stay() {
    let scratch = Scratch::lifted(&models::dense());
    scratch.run("model.onnx -o model.rs --embed").succeeds();
    let mut tuned = fs::read(scratch.path("model.safetensors")).unwrap();
    *tuned.last_mut().unwrap() ^= 1;
    scratch.write("model.safetensors", &tuned);
    scratch.run("model.onnx -o model.rs --embed").refuses(&["have been changed", "--force"]);
    assert_eq!(fs::read(scratch.path("model.safetensors")).unwrap(), tuned);
}

#[test]
fn a_build_script_owns_its_out_dir_and_nothing_else() {
    let scratch = Scratch::lifted(&models::dense());
    scratch.write("out/model.rs", "fn main() {}\n");
    scratch.write("mine.rs", "fn main() {}\n");
    let lift =
        |to: &str| Finished::of(scratch.command(&format!("model.onnx -o {to}")).env("OUT_DIR", scratch.path("out")));
    lift("out/model.rs").succeeds();
    lift("out/../mine.rs").refuses(&["--force"]);
}

#[test]
fn an_export_replaces_only_an_export() {
    let scratch = Scratch::lifted(&models::dense());
    changed_model().save(scratch.path("other.onnx"));
    scratch.run("export model.rs -o other.onnx").refuses(&["other.onnx", "--force"]);
    scratch.run("export model.rs -o other.onnx --force").succeeds();
    scratch.edit("model.rs", "* 2.0", "* 3.0");
    scratch.run("export model.rs -o other.onnx").succeeds();
    assert_eq!(
        crate::support::run_with_timeout(&mut scratch.command("export model.rs -o -")).stdout,
        fs::read(scratch.path("other.onnx")).unwrap()
    );
}

#[test]
fn check_tells_an_edited_source_from_a_stale_one() {
    let scratch = Scratch::lifted(&models::dense());
    let advice = || {
        let finished = scratch.run("model.onnx -o model.rs --check");
        assert_eq!(finished.code, Some(1));
        finished.stderr
    };
    changed_model().save(scratch.path("model.onnx"));
    assert_mentions(&advice(), &["stale", "without --check"]);
    scratch.edit("model.rs", "alpha(0.25)", "alpha(0.5)");
    assert_mentions(&advice(), &["edited", "merge"]);
    models::dense().save(scratch.path("model.onnx"));
    assert_mentions(&advice(), &["edited", "verify"]);
    assert!(!advice().contains("without --check"));
}

#[cfg(unix)]
mod unix {
    use std::{
        os::unix::process::ExitStatusExt,
        path::Path,
        process::Stdio,
        thread,
        time::{Duration, Instant},
    };

    use super::*;

    #[test]
    fn streams_are_written_to_and_not_replaced() {
        let scratch = Scratch::lifted(&models::dense());
        for stream in ["-", "/dev/stdout", "/dev/fd/1"] {
            assert_eq!(scratch.run(&format!("model.onnx -o {stream}")).succeeds(), scratch.read("model.rs"));
            scratch.write("log", "before\n");
            let log = fs::File::options().append(true).open(scratch.path("log")).unwrap();
            let mut child = scratch.command(&format!("model.onnx -o {stream}")).stdout(log).spawn().unwrap();
            assert!(crate::support::wait_with_timeout(&mut child).success());
            assert_eq!(scratch.read("log"), format!("before\n{}", scratch.read("model.rs")));
        }
        assert_eq!(scratch.run("model.onnx -o /dev/null").succeeds(), "");
        assert!(!scratch.path("-").exists());
    }

    /// Starts the command, and sends the signal to it alone once `is_under_way` holds.
    fn interrupt(command: &mut Command, signal: i32, is_under_way: impl Fn() -> bool) {
        // SAFETY: `signal` may be called between `fork` and `exec`. Tests that run in the background ignore SIGINT.
        unsafe {
            std::os::unix::process::CommandExt::pre_exec(command, move || {
                libc::signal(signal, libc::SIG_DFL);
                Ok(())
            })
        };
        let (mut child, started) = (command.stderr(Stdio::null()).spawn().unwrap(), Instant::now());
        while !is_under_way() {
            assert!(child.try_wait().unwrap().is_none() && started.elapsed() < crate::support::PROCESS_TIMEOUT);
            thread::sleep(Duration::from_millis(2));
        }
        Finished::of(Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())])).succeeds();
        assert_eq!(crate::support::wait_with_timeout(&mut child).signal(), Some(signal));
    }

    fn count_files(folder: &Path) -> usize {
        fs::read_dir(folder).map_or(0, Iterator::count)
    }

    #[test]
    fn an_interrupted_lift_leaves_no_weights() {
        let scratch = Scratch::lifted(&models::dense());
        // The source goes to a pipe that nobody reads, so the command waits with its weights staged.
        Finished::of(Command::new("mkfifo").arg(scratch.path("pipe"))).succeeds();
        for signal in [2, 15] {
            let mut lift = scratch.command("model.onnx -o pipe --weights out/w.safetensors");
            interrupt(&mut lift, signal, || count_files(&scratch.path("out")) > 0);
            assert_eq!(count_files(&scratch.path("out")), 0);
        }
    }

    #[test]
    fn an_interrupted_run_leaves_no_child_and_none_of_its_files() {
        let scratch = Scratch::lifted(&models::dense());
        // The program notes its process, and never ends the trace in which it does so.
        let stall = "std::fs::write(\"pid\", std::process::id().to_string()).unwrap();\n\
                     while std::hint::black_box(true) { std::thread::park(); }\n        Outputs { y:";
        scratch.edit("model.rs", "        Outputs { y:", stall);
        for command in ["run model.rs", "verify model.onnx --source model.rs"] {
            scratch.write("pid", "");
            interrupt(&mut scratch.command(command), 15, || !scratch.read("pid").is_empty());
            let is_alive = Finished::of(Command::new("sh").args(["-c", &format!("kill -0 {}", scratch.read("pid"))]));
            assert_ne!(is_alive.code, Some(0));
        }
    }
}

#[test]
fn run_replaces_only_its_own_unchanged_outputs() {
    const RUN: &str = "run model.rs -i x=x.npy --outputs results";
    let (scratch, _) = crate::cli::dense_case();
    scratch.write("results/y.npy", "recorded");
    scratch.run(RUN).refuses(&["y.npy", "--force"]);
    assert_eq!(scratch.read("results/y.npy"), "recorded");
    scratch.run(&format!("{RUN} --force")).succeeds();
    scratch.run(RUN).succeeds();
    scratch.write("results/y.npy", "edited");
    scratch.run(RUN).refuses(&["y.npy"]);
}

//! Runs the command in a scratch folder.

use std::{
    fs,
    io::Read,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Output, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use onnx_lift::{Element, Tensor, tensor_file};

use crate::onnx::ModelProto;

/// It only ends a hang. A command may first have to wait for a build of the library on a busy machine.
pub const PROCESS_TIMEOUT: Duration = Duration::from_secs(3600);

pub struct Scratch(tempfile::TempDir);

pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With `model.onnx`, and `model.rs` lifted from it.
    pub fn lifted(model: &ModelProto) -> Self {
        let scratch = Self::new();
        model.save(scratch.path("model.onnx"));
        scratch.run("model.onnx -o model.rs").succeeds();
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    /// Replaces text that must occur exactly once.
    #[track_caller]
    pub fn edit(&self, name: &str, old: &str, new: &str) {
        let text = self.read(name);
        assert_eq!(text.matches(old).count(), 1, "`{old}` in:\n{text}");
        self.write(name, text.replace(old, new));
    }

    pub fn put<T>(&self, name: &str, tensor: &Tensor<'_, T>) {
        tensor_file::write(self.path(name), tensor).unwrap();
    }

    pub fn get<T: Element>(&self, name: &str) -> Tensor<'static, T> {
        tensor_file::read(self.path(name)).unwrap()
    }

    pub fn command(&self, arguments: &str) -> Command {
        // `scripts/test-cuda` runs prebuilt tests on another machine, where the path differs.
        let program = std::env::var_os("ONNX_LIFT_TEST_COMMAND").unwrap_or(env!("CARGO_BIN_EXE_onnx-lift").into());
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).args(arguments.split(' '));
        command
    }

    pub fn run(&self, arguments: &str) -> Finished {
        Finished::of(&mut self.command(arguments))
    }

    /// Runs Cargo on a project in this folder. All such projects share one build of the dependencies.
    pub fn cargo(&self, project: &str, arguments: &str) -> Finished {
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .current_dir(self.path(project))
            .env_remove("ORT_DISABLE_TELEMETRY")
            .env("CARGO_TARGET_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/projects"));
        Finished::of(cargo.args(arguments.split(' ')))
    }

    /// The floats of one output of `run` with these arguments.
    pub fn output_of(&self, arguments: &str, name: &str) -> Vec<f32> {
        self.run(&format!("run {arguments} --outputs out --no-cache")).succeeds();
        self.get::<f32>(&format!("out/{name}.npy")).into_vec().unwrap()
    }
}

/// Like `Command::output`, with [`PROCESS_TIMEOUT`].
pub fn run_with_timeout(command: &mut Command) -> Output {
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let streams = [read_in_background(child.stdout.take().unwrap()), read_in_background(child.stderr.take().unwrap())];
    let status = wait_with_timeout(&mut child);
    let [stdout, stderr] = streams.map(|stream| stream.recv_timeout(PROCESS_TIMEOUT).unwrap());
    Output { status, stdout, stderr }
}

/// Kills the process and fails the test after [`PROCESS_TIMEOUT`].
pub fn wait_with_timeout(child: &mut Child) -> ExitStatus {
    let started = Instant::now();
    while started.elapsed() < PROCESS_TIMEOUT {
        if let Some(status) = child.try_wait().unwrap() {
            return status;
        }
        thread::sleep(Duration::from_millis(2));
    }
    child.kill().unwrap();
    panic!("the process did not exit within {PROCESS_TIMEOUT:?}");
}

fn read_in_background(mut stream: impl Read + Send + 'static) -> Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).unwrap();
        sender.send(bytes)
    });
    receiver
}

impl Finished {
    pub fn of(command: &mut Command) -> Self {
        let Output { status, stdout, stderr } = run_with_timeout(command);
        Self {
            code: status.code(),
            stdout: String::from_utf8_lossy(&stdout).into(),
            stderr: String::from_utf8_lossy(&stderr).into(),
        }
    }

    /// Returns standard output.
    #[track_caller]
    pub fn exits(self, code: i32) -> String {
        assert_eq!(self.code, Some(code), "{}\n{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Returns the object on standard output.
    #[track_caller]
    pub fn json(self, code: i32) -> serde_json::Value {
        serde_json::from_str(&self.exits(code)).unwrap()
    }

    #[track_caller]
    pub fn succeeds(self) -> String {
        self.exits(0)
    }

    #[track_caller]
    pub fn refuses(self, mentions: &[&str]) {
        assert_mentions(&self.stderr, mentions);
        self.exits(2);
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}

#[track_caller]
pub fn assert_fails<T>(result: onnx_lift::Result<T>, mentions: &[&str]) {
    assert_mentions(&result.err().expect("it should fail").to_string(), mentions);
}

#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32]) {
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4),
        "{found:?} is not {expected:?}"
    );
}

/// Runs a test that needs a process to itself, for what is global or for its memory.
pub fn in_own_process(test: impl FnOnce() -> onnx_lift::Result<()>) {
    const IS_ALONE: &str = "ONNX_LIFT_TEST_IS_ALONE";
    if std::env::var_os(IS_ALONE).is_some() {
        return test().unwrap();
    }
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", std::thread::current().name().unwrap()]).env(IS_ALONE, "1");
    assert_mentions(&Finished::of(&mut again).succeeds(), &["1 passed"]);
}

/// A number from Linux's status of this process.
#[cfg(target_os = "linux")]
pub fn process_status(label: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    status.lines().find_map(|line| line.strip_prefix(label)).unwrap().trim().trim_end_matches(" kB").parse().unwrap()
}

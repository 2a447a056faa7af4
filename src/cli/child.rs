//! Child processes that end when the command is interrupted.

use std::{
    env, io,
    path::Path,
    process::{self, Command, ExitStatus, Output, Stdio},
};

use crate::{
    Result,
    error::Context,
    interrupt::{self, Process},
};

pub(super) struct Child {
    pub process: process::Child,
    listing: Listing,
}

/// Has a process among the leftovers until it is dropped.
struct Listing(Process);

impl Child {
    /// The child shares our process group, and so the terminal.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        Self::start(command, false)
    }

    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = self.process.wait();
        interrupt::stand_back();
        status
    }

    fn start(command: &mut Command, leads_group: bool) -> io::Result<Self> {
        let mut leftovers = interrupt::leftovers();
        let process = command.spawn()?;
        let listed = Process { id: process.id(), leads_group };
        leftovers.children.insert(listed);
        Ok(Self { process, listing: Listing(listed) })
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        interrupt::leftovers().children.remove(&self.0);
    }
}

/// Cargo or rustc, unless the variable names another program for it.
pub(super) fn tool(variable: &str, name: &str, folder: &Path) -> Command {
    let mut command = Command::new(env::var_os(variable).unwrap_or(name.into()));
    command.current_dir(folder).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // These have children of their own, and a process group stops them all.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    command
}

/// Runs a command that `tool` has made.
pub(super) fn output_of(tool: &mut Command) -> Result<Output> {
    let Child { process, listing } = Child::start(tool, true)
        .context(|| format!("`{}` cannot be run; this command needs a Rust toolchain", tool.get_program().display()))?;
    let output = process.wait_with_output();
    interrupt::stand_back();
    drop(listing);
    Ok(output?)
}

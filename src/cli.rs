//! The `onnx-lift` command line.

mod build_folder;
mod check;
mod child;
mod compile;
mod inspect;
mod library;
mod lift;
mod new;
mod run;
mod runtime;
mod two_sides;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::runner::{
    args::{InspectFlags, SourceCommand},
    console,
};

/// Turns an ONNX model into Rust that you can read, review and edit, and runs that Rust in ONNX Runtime
#[derive(Parser)]
#[command(
    name = "onnx-lift",
    version,
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    arg_required_else_help = true
)]
#[command(after_help = "Examples:
  onnx-lift model.onnx -o model.rs             Lift a model
  onnx-lift runtime install                    Get ONNX Runtime, once
  onnx-lift verify model.onnx                  Check the lifted model against the original
  onnx-lift run model.rs -i x=x.npy            Run the source, edited or not
  onnx-lift compare model.onnx int8.onnx       Find the module where two models part
  onnx-lift model.onnx -o model.rs --check     In CI: is the committed source current?

Exit status: 0 for success, 1 for a difference or a finding, 2 for an error.")]
struct Cli {
    #[command(flatten)]
    lift: lift::Flags,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Source(SourceCommand),
    /// Write a Cargo project around a lifted model
    #[command(
        after_help = "Example:\n  onnx-lift new embedder model.onnx\n  cd embedder && cargo run --release -- -i x=x.npy"
    )]
    New(new::Flags),
    /// Show a model's signature, operators, weights, modules and graph, or a source's lines with their shapes
    #[command(
        after_help = "Examples:\n  onnx-lift inspect model.onnx | less\n  onnx-lift inspect model.rs\n  onnx-lift inspect model.onnx --dot | dot -Tsvg > model.svg"
    )]
    Inspect(InspectFlags),
    /// Install ONNX Runtime, or show which one is used
    #[command(subcommand, after_help = "Examples:\n  onnx-lift runtime install --cuda\n  onnx-lift runtime show")]
    Runtime(runtime::Command),
    /// Print a shell's completion script
    #[command(
        after_help = "Example:\n  onnx-lift completions bash > ~/.local/share/bash-completion/completions/onnx-lift"
    )]
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let Cli { lift, command } = Cli::parse();
    crate::interrupt::clean_up_on_signals();
    console::exit_code(match command {
        None => lift::run(&lift),
        Some(Command::Source(SourceCommand::Run { source, .. } | SourceCommand::Export { source, .. })) => {
            run::run(&[&source], None)
        }
        Some(Command::Source(SourceCommand::Verify(flags))) => verify::run(&flags),
        Some(Command::Source(SourceCommand::Compare(flags))) => two_sides::compare(&flags),
        Some(Command::Source(SourceCommand::Diff(flags))) => two_sides::diff(&flags),
        Some(Command::Source(SourceCommand::Tune(flags))) => run::run(&[&flags.source], None),
        Some(Command::New(flags)) => new::run(&flags).map(|()| true),
        Some(Command::Inspect(flags)) => inspect::run(&flags),
        Some(Command::Runtime(command)) => runtime::run(&command).map(|()| true),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "onnx-lift", &mut script);
            console::print(String::from_utf8_lossy(&script)).map(|_| true)
        }
    })
}

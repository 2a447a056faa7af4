//! The `main` behind `onnx-lift run` and behind projects from `onnx-lift new`.

pub(crate) mod args;
pub(crate) mod both;
pub(crate) mod compare;
pub(crate) mod console;
pub(crate) mod costs;
pub(crate) mod diff;
mod distance;
mod finite;
mod inputs;
mod inspect;
mod made_up;
mod outputs;
mod pairing;
mod part;
mod run;
pub(crate) mod side;
mod tune;
pub(crate) mod verify;

use std::{
    env,
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::Parser;

use self::args::{InspectFlags, PlanFlag, RunFlags, SourceCommand, WeightFlags};
use crate::{
    Lifted, Origin, Result, Weights,
    files::folder_of,
    graph::export::{Target, export},
    graph::recording::Probes,
    interrupt,
    model::{graph_for_export, load_and_record},
    weights::Tracer,
};

/// Runs a lifted model as the command line says. It takes the flags of `onnx-lift run`.
///
/// Without `--model`, the file that the source names is looked for beside the program, in `folder`, and then in the
/// current folder.
///
/// ```no_run
/// # fn example<Model: onnx_lift::Lifted>() -> std::process::ExitCode {
/// onnx_lift::runner::main::<Model>(env!("CARGO_MANIFEST_DIR"))
/// # }
/// ```
pub fn main<M: Lifted>(folder: impl AsRef<Path>) -> ExitCode {
    run_project(&Source::of::<M>(), folder.as_ref())
}

fn run_project(source: &Source, folder: &Path) -> ExitCode {
    /// Runs the model on tensor files.
    #[derive(Parser)]
    struct Project {
        #[command(flatten)]
        flags: RunFlags,
    }
    interrupt::clean_up_on_signals();
    let program = env::current_exe().unwrap_or_default();
    let folders = [folder_of(&program), folder, Path::new(".")];
    console::exit_code(run::run(source, &folders, &Project::parse().flags))
}

/// The `main` of the programs that `onnx-lift` compiles. They get its own arguments.
#[doc(hidden)]
pub fn serve(sources: &[Source]) -> ExitCode {
    #[derive(Parser)]
    enum Command {
        #[command(flatten)]
        Source(SourceCommand),
        Inspect(InspectFlags),
    }
    interrupt::clean_up_on_signals();
    console::exit_code(match Command::parse() {
        Command::Source(SourceCommand::Run { source, flags }) => run::run(&sources[0], &[folder_of(&source)], &flags),
        Command::Source(SourceCommand::Export { source, output, force, weights, plan }) => {
            sources[0].export(&source, &weights, &plan, Target { path: &output, force }).map(|()| true)
        }
        Command::Source(SourceCommand::Verify(flags)) => verify::serve(sources, &flags).map(|()| true),
        Command::Source(SourceCommand::Compare(flags)) => {
            compare::run(&flags, sources, &side::places_from_command, None)
        }
        Command::Source(SourceCommand::Diff(flags)) => diff::run(&flags, sources, &side::places_from_command),
        Command::Source(SourceCommand::Tune(flags)) => tune::run(&sources[0], &flags),
        Command::Inspect(flags) => sources[0].inspect(&flags).map(|()| true),
    })
}

/// A lifted model without its type, so that little code is compiled anew for each source.
#[doc(hidden)]
#[derive(Debug)]
pub struct Source {
    origin: Origin,
    record: Tracer,
}

impl Source {
    pub fn of<M: Lifted>() -> Self {
        Self { origin: M::ORIGIN, record: load_and_record::<M> }
    }

    fn open(&self, path: &Path) -> Result<Weights> {
        Weights::open_for(path, &self.origin, self.record)
    }

    /// `folders` are where the file that the source names may be.
    fn weights(&self, folders: &[&Path], flags: &WeightFlags) -> Result<Weights> {
        let weights = match &flags.model {
            Some(path) => self.open(path)?,
            None if self.origin.embedded.is_some() => Weights::embedded(&self.origin)?,
            None => {
                let places: Vec<PathBuf> = folders.iter().map(|folder| folder.join(self.origin.file())).collect();
                let Some(path) = places.iter().find(|path| path.exists()) else {
                    bail!(
                        Io,
                        "{}: the weights are not there; put the file there, or name it with --model",
                        places[0].display()
                    );
                };
                self.open(path)?
            }
        };
        flags.overrides.iter().try_fold(weights, Weights::with_overrides)
    }

    fn inspect(&self, flags: &InspectFlags) -> Result<()> {
        let weights = self.weights(&[folder_of(&flags.file)], &flags.weights)?;
        inspect::show(&(self.record)(&weights, Probes::All)?.graph, flags)
    }

    fn export(&self, source: &Path, flags: &WeightFlags, plan: &PlanFlag, target: Target) -> Result<()> {
        let weights = self.weights(&[folder_of(source)], flags)?;
        let graph = graph_for_export((self.record)(&weights, Probes::Taps)?, plan.read()?.as_ref())?;
        export(
            &graph,
            weights.header(),
            &[weights.files(), &[source.to_owned()], plan.path.as_slice()].concat(),
            target,
        )
    }
}

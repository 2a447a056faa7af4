//! `onnx-lift verify`: lifts and compiles the cases, and has the compiled programs judge them.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{ChildStdout, Command, Stdio},
    sync::{
        Mutex, PoisonError,
        mpsc::{self, Sender},
    },
    thread,
};

use super::{build_folder, child::Child, compile::Compiler};
use crate::{
    Lift, Result,
    error::Context,
    files::Temporary,
    runner::{
        args::VerifyFlags,
        console::{note, print},
        verify::{Outcome, VERDICT_MARK, Verdict, model_of},
    },
    runtime,
};

/// The bytes of source in one call of the compiler, which bounds its memory.
const BATCH_SIZE: usize = 300_000;
const MOST_WORKERS: usize = 4;

/// The position of a path, with its lifted source.
type Case = (usize, PathBuf);
type Verdicts = Sender<(usize, Verdict)>;

pub(super) fn run(flags: &VerifyFlags) -> Result<bool> {
    if flags.source.is_none() && (flags.weights.model.is_some() || !flags.weights.overrides.is_empty()) {
        bail!(Usage, "--model and --override give the weights of a source; name it with --source");
    }
    flags.plan.read()?;
    let (verdicts, received) = mpsc::channel();
    let folder = build_folder::path()?;
    let scratch = Temporary::folder_in(&folder)?;
    let batches = if flags.source.is_some() { Vec::new() } else { lift_all(flags, scratch.path(), &verdicts)? };
    // Otherwise a missing runtime or GPU would make every case look like one that ONNX Runtime cannot run.
    if !batches.is_empty() || flags.source.is_some() {
        runtime::check_usable(&flags.options())?;
    }
    let edited = flags.source.as_deref().map(|source| super::run::program(&[source])).transpose()?;
    let compiler = (!batches.is_empty()).then(Compiler::ready).transpose()?;
    if !batches.is_empty() {
        note(format!(
            "Compiling and running {} of {} cases",
            batches.iter().map(Vec::len).sum::<usize>(),
            flags.paths.len()
        ));
    }

    let batches = Mutex::new(batches.into_iter());
    let next_batch = || batches.lock().unwrap_or_else(PoisonError::into_inner).next();
    thread::scope(|scope| {
        if let Some((program, _)) = &edited {
            let verdicts = verdicts.clone();
            scope.spawn(move || judge(program, (0..flags.paths.len()).map(|path| (0, path)), &verdicts));
        }
        for compiler in
            std::iter::repeat_n(&compiler, thread::available_parallelism().map_or(1, usize::from).min(MOST_WORKERS))
                .flatten()
        {
            let verdicts = verdicts.clone();
            scope.spawn(move || {
                std::iter::from_fn(next_batch).try_for_each(|batch| compile_and_judge(compiler, batch, &verdicts))
            });
        }
        drop(verdicts);
        report(&flags.paths, received)
    })
}

fn lift_all(flags: &VerifyFlags, folder: &Path, verdicts: &Verdicts) -> Result<Vec<Vec<Case>>> {
    let (mut batches, mut size): (Vec<Vec<Case>>, _) = (Vec::new(), BATCH_SIZE);
    for (position, path) in flags.paths.iter().enumerate() {
        match Lift::new(model_of(path)).flat(flags.flat).source() {
            Ok(source) => {
                if size + source.len() > BATCH_SIZE {
                    size = 0;
                    batches.push(Vec::new());
                }
                size += source.len();
                let file = folder.join(format!("case_{position}.rs"));
                fs::write(&file, source).in_file(&file)?;
                batches.last_mut().into_iter().for_each(|batch| batch.push((position, file.clone())));
            }
            Err(error) => drop(verdicts.send((position, (Outcome::Error, error.to_string())))),
        }
    }
    Ok(batches)
}

/// `None` once nobody waits for verdicts.
fn compile_and_judge(compiler: &Compiler, mut batch: Vec<Case>, verdicts: &Verdicts) -> Option<()> {
    let program = batch[0].1.with_file_name(format!("batch_{}{}", batch[0].0, env::consts::EXE_SUFFIX));
    while !batch.is_empty() {
        let sources: Vec<&Path> = batch.iter().map(|(_, source)| &**source).collect();
        let messages = match compiler.compile(&sources, &program, &["--error-format=short"]) {
            Ok(Ok(())) => return judge(&program, batch.iter().map(|(position, _)| *position).enumerate(), verdicts),
            Ok(Err(messages)) => messages,
            Err(error) => error.to_string(),
        };
        // The cases that the compiler names are dropped, and the rest get another try.
        let complaint = |(position, _): &Case| {
            messages.lines().find_map(|line| Some(line.split_once(&format!("case_{position}.rs:"))?.1))
        };
        let is_general = batch.iter().all(|case| complaint(case).is_none());
        for case in batch.extract_if(.., |case| is_general || complaint(case).is_some()) {
            let verdict = complaint(&case).map_or((Outcome::Error, messages.replace('\n', " ")), |line| {
                (Outcome::Failed, format!("the source does not compile: line {line}"))
            });
            verdicts.send((case.0, verdict)).ok()?;
        }
    }
    Some(())
}

/// `cases` pair a source in the program with a path. A case that kills the program fails alone.
fn judge(program: &Path, cases: impl Iterator<Item = (usize, usize)>, verdicts: &Verdicts) -> Option<()> {
    let mut worker = None;
    for (source, path) in cases {
        let asked = worker.take().map_or_else(|| Worker::start(program), Ok).and_then(|mut running| {
            let verdict = running.ask(source, path)?;
            worker = Some(running);
            Ok(verdict)
        });
        verdicts.send((path, asked.unwrap_or_else(|error| (Outcome::Failed, error.to_string())))).ok()?;
    }
    Some(())
}

struct Worker {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Worker {
    fn start(program: &Path) -> Result<Self> {
        let mut command = Command::new(program);
        command.args(env::args_os().skip(1)).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = Child::spawn(&mut command).in_file(program)?;
        let answers = BufReader::new(child.process.stdout.take().expect("it was asked for"));
        Ok(Self { child, answers })
    }

    fn ask(&mut self, source: usize, path: usize) -> Result<Verdict> {
        self.child.process.stdin.iter_mut().try_for_each(|questions| writeln!(questions, "{source} {path}"))?;
        for line in (&mut self.answers).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            let Some((outcome, detail)) = line.strip_prefix(VERDICT_MARK).and_then(|verdict| verdict.split_once(' '))
            else {
                continue;
            };
            return Ok((
                outcome
                    .parse()
                    .ok()
                    .and_then(|index: usize| Outcome::ALL.get(index).copied())
                    .unwrap_or(Outcome::Error),
                detail.into(),
            ));
        }
        bail!(Runtime, "the program stopped ({})", self.child.wait()?)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Waiting closes its input, at which it ends.
        let _ = self.child.wait();
    }
}

/// Prints the verdicts in the order of the paths.
fn report(paths: &[PathBuf], received: mpsc::Receiver<(usize, Verdict)>) -> Result<bool> {
    let (mut verdicts, mut printed, mut counts) = (vec![None; paths.len()], 0, [0; Outcome::ALL.len()]);
    let mut first_error = None;
    for (position, verdict) in received {
        verdicts[position] = Some(verdict);
        while let Some((outcome, detail)) = verdicts.get_mut(printed).and_then(Option::take) {
            let word = ["passed ", "FAILED ", "skipped", "FAILED "][outcome as usize];
            let separator = if detail.is_empty() { "" } else { ": " };
            counts[outcome as usize] += 1;
            if !print(format!("{word} {}{separator}{detail}\n", paths[printed].display()))? {
                return Ok(counts[Outcome::Failed as usize] + counts[Outcome::Error as usize] == 0);
            }
            first_error = first_error.or((outcome == Outcome::Error).then_some(detail));
            printed += 1;
        }
    }
    let [passed, _, skipped, errors] = counts;
    let failed = paths.len() - passed - skipped;
    print(format!("{passed} passed, {failed} failed, {skipped} skipped\n"))?;
    // With nothing judged there is no difference to report, only an error.
    first_error.filter(|_| errors == paths.len()).map_or(Ok(failed == 0), |error| Err(error!(Usage, "{error}")))
}

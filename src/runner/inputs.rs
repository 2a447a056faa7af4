//! Finds and reads the files for a model's inputs.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rustc_hash::FxHashSet;

use super::outputs::file_stems;
use crate::{
    AnyTensor, Datum, Port, Result, ValueType,
    error::{Context, quoted},
    files::DataFile,
    graph::Graph,
    runtime::Named,
    tensor_file::{self, Format, pb},
};

pub(super) struct Inputs {
    /// The inputs that a run needs come first, and then the weights that it may override.
    ports: Vec<Port>,
    required: usize,
    pub given: Named<'static>,
    /// The files that were read.
    pub files: Vec<PathBuf>,
    /// What each archive that was read holds, for the message about a missing input.
    contents: Vec<String>,
}

impl Inputs {
    pub fn for_graph(graph: &Graph) -> Self {
        let ports = [graph.inputs.clone(), graph.overridable()].concat();
        Self { ports, required: graph.inputs.len(), given: Vec::new(), files: Vec::new(), contents: Vec::new() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.given.iter().any(|(given, _)| given == name)
    }

    /// The port and the file that `NAME=FILE` names. Both may hold `=`, so the model's names decide where to cut.
    pub fn named<'a>(&self, argument: &'a str) -> Option<(Port, &'a Path)> {
        let file = |port: &Port| argument.strip_prefix(&port.name)?.strip_prefix('=').map(Path::new);
        self.ports.iter().filter_map(|port| Some((port.clone(), file(port)?))).max_by_key(|(port, _)| port.name.len())
    }

    pub fn read_named(&mut self, arguments: &[impl AsRef<str>]) -> Result<()> {
        for argument in arguments.iter().map(AsRef::as_ref) {
            let Some((port, path)) = self.named(argument) else {
                let names: Vec<String> = self.ports.iter().take(12).map(|port| quoted(&port.name)).collect();
                bail!(
                    Usage,
                    "-i {argument}: write NAME=FILE with the name of an input; the model has {}",
                    names.join(", ")
                );
            };
            if self.has(&port.name) {
                bail!(Usage, "input {} is given twice", quoted(&port.name));
            }
            self.add(&port, path, read(path, &port)?)?;
        }
        Ok(())
    }

    /// Reads the inputs that are still missing from a folder, or from an archive of named tensors.
    pub fn read_all(&mut self, path: &Path) -> Result<()> {
        if path.is_file() && Format::of(path).is_ok_and(Format::is_archive) {
            return self.read_archive(path);
        }
        let mut files = fs::read_dir(path).in_file(path)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        files.retain(|file| Format::of(file).is_ok());
        files.sort();
        // In ONNX's test layout, `input_1.pb` is the second input even where the first is named `input_1`.
        let numbered: Vec<PathBuf> =
            (0..).map(|n| path.join(format!("input_{n}.pb"))).take_while(|file| file.is_file()).collect();
        files.retain(|file| !numbered.contains(file));
        for (port, stem) in self
            .ports
            .clone()
            .iter()
            .zip(file_stems(self.ports.iter()))
            .filter(|(port, _)| !self.has(&port.name))
            .collect::<Vec<_>>()
        {
            let named: Vec<_> = files
                .extract_if(.., |file| file.file_stem().is_some_and(|own| own == &*port.name || own == &*stem))
                .collect();
            match &named[..] {
                [] => {}
                [file] => self.add(port, file, read(file, port)?)?,
                [a, b, ..] => bail!(
                    Usage,
                    "{} and {} both hold input {}; remove one, or choose with -i",
                    a.display(),
                    b.display(),
                    quoted(&port.name)
                ),
            }
        }
        self.read_numbered(&numbered)?;
        let archives = files.iter().filter(|file| Format::of(file).is_ok_and(Format::is_archive));
        archives
            .into_iter()
            .try_for_each(|file| if self.check_complete().is_ok() { Ok(()) } else { self.read_archive(file) })
    }

    /// The files go by position, unless the names in them show that an edit has moved or removed inputs.
    fn read_numbered(&mut self, files: &[PathBuf]) -> Result<()> {
        let by_name = |file: &PathBuf| {
            let name = pb::name(DataFile::open(file)?.bytes()?.clone());
            Ok(self.ports.iter().find(|port| Some(&port.name) == name.as_ref()).cloned())
        };
        let mut ports = files.iter().map(by_name).collect::<Result<Vec<_>>>()?;
        if ports.iter().all(Option::is_none) || ports.contains(&None) && files.len() == self.required {
            ports = self.ports[..self.required].iter().cloned().map(Some).collect();
        }
        for (file, port) in files.iter().zip(ports).filter_map(|(file, port)| Some((file, port?))) {
            if !self.has(&port.name) {
                self.add(&port, file, read(file, &port)?)?;
            }
        }
        Ok(())
    }

    fn read_archive(&mut self, path: &Path) -> Result<()> {
        let tensors = tensor_file::read_all(path)?;
        self.contents.push(format!("; {} holds {}", path.display(), listed(&tensors)));
        for (name, tensor) in tensors {
            if let Some(port) = self.ports.iter().find(|port| port.name == name && !self.has(&name)).cloned() {
                self.add(&port, path, tensor.into())?;
            }
        }
        Ok(())
    }

    fn add(&mut self, port: &Port, path: &Path, datum: Datum<'static>) -> Result<()> {
        datum.check_against(port).in_file(path)?;
        self.given.push((port.name.clone(), datum));
        self.files.push(path.to_owned());
        Ok(())
    }

    pub fn check_complete(&self) -> Result<()> {
        self.check_complete_beside(&[])
    }

    /// The same for one of many samples, which no flag can complete.
    pub fn check_sample(&self) -> Result<()> {
        self.missing(&[]).map_or(Ok(()), |missing| Err(error!(Usage, "{missing}")))
    }

    /// Fails if an input is missing that is not one of `others`, which come from elsewhere.
    pub fn check_complete_beside(&self, others: &[Port]) -> Result<()> {
        self.missing(others)
            .map_or(Ok(()), |missing| Err(error!(Usage, "{missing}. Give it with -i NAME=FILE or in --inputs DIR")))
    }

    fn missing(&self, others: &[Port]) -> Option<String> {
        let present: FxHashSet<&String> =
            self.given.iter().map(|(name, _)| name).chain(others.iter().map(|port| &port.name)).collect();
        let is_missing =
            |port: &&Port| !matches!(port.kind, Some(ValueType::Optional(_))) && !present.contains(&port.name);
        let port = self.ports[..self.required].iter().find(is_missing)?;
        Some(format!("input {} ({port}) is missing{}", quoted(&port.name), self.contents.concat()))
    }
}

/// The value in a file. From an archive it is the tensor with the port's name, or the only one.
pub(super) fn read(path: &Path, port: &Port) -> Result<Datum<'static>> {
    let read = || {
        if Format::of(path)? == Format::Pb {
            return pb::decode(DataFile::open(path)?.bytes()?.clone(), port.kind.as_ref()).in_file(path);
        }
        let mut tensors = tensor_file::read_shaped(path, &port.shape)?;
        match tensors.iter().position(|(name, _)| *name == port.name || tensors.len() == 1) {
            Some(position) => Ok(tensors.swap_remove(position).1.into()),
            None => bail!(Tensor, "{}: no tensor has this name; it holds {}", path.display(), listed(&tensors)),
        }
    };
    read().context(|| quoted(&port.name))
}

/// The names, types and shapes of the first tensors of an archive.
fn listed(tensors: &[(String, AnyTensor)]) -> String {
    const MOST_LISTED: usize = 12;
    let describe = |(name, tensor): &(String, AnyTensor)| format!("{} ({})", quoted(name), tensor.describe());
    let list = tensors.iter().take(MOST_LISTED).map(describe).collect::<Vec<_>>().join(", ");
    match tensors.len() {
        0 => "nothing".into(),
        count if count > MOST_LISTED => format!("{list} and {} more", count - MOST_LISTED),
        _ => list,
    }
}

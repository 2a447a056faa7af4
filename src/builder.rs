//! The way into lifting, for build scripts and the command line.

pub(crate) mod guard;

use std::{
    env,
    io::Write,
    path::{Component, Path, PathBuf},
};

use rustc_hash::FxHashSet;

use crate::{
    Result, codegen,
    error::Context,
    files::{DataFile, Staged, contents_to_replace, folder_of, is_stream, refuse_overwrite, resolved},
    graph::{
        Graph, Stored,
        decode::{Decoded, decode_file, decode_file_for},
        fingerprint::Version,
        shapes::DeclaredShapes,
    },
    lift::{LoadedWeight, Options, Style, Written, lift},
    tensor::safetensors::{self, ForVersion1, ModelNotes},
    tidy::{tidy, tidy_with_all_constraints},
};

/// Lifts a model into Rust.
///
/// In `build.rs`:
///
/// ```no_run
/// fn main() -> onnx_lift::Result<()> {
///     onnx_lift::Lift::new("models/encoder.onnx").build("encoder.rs")
/// }
/// ```
///
/// In the crate:
///
/// ```text
/// mod encoder {
///     include!(concat!(env!("OUT_DIR"), "/encoder.rs"));
/// }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Lift {
    model: PathBuf,
    style: Style,
    weights: Option<PathBuf>,
    embed: bool,
    plan: Option<PathBuf>,
    force: bool,
}

/// A lifted model that has not been written yet.
pub(crate) struct Lifting {
    pub source: String,
    pub decoded: Decoded,
    weights: Vec<LoadedWeight>,
    /// The shapes are found only if there is a file of weights to hold them.
    shapes: DeclaredShapes,
    for_version_1: Option<ForVersion1>,
}

impl Lift {
    /// Lifts this `.onnx` file.
    ///
    /// ```no_run
    /// let source = onnx_lift::Lift::new("model.onnx").source()?;
    /// # Ok::<(), onnx_lift::Error>(())
    /// ```
    pub fn new(model: impl Into<PathBuf>) -> Self {
        Self { model: model.into(), style: Style::default(), weights: None, embed: false, plan: None, force: false }
    }

    /// Gives one call for each node, without modules, loops or arithmetic.
    ///
    /// ```no_run
    /// onnx_lift::Lift::new("model.onnx").flat(true).build("model.rs")?;
    /// # Ok::<(), onnx_lift::Error>(())
    /// ```
    pub fn flat(self, flat: bool) -> Self {
        Self { style: if flat { Style::Flat } else { Style::Structured }, ..self }
    }

    /// Also writes the weights to a safetensors file, which the source then needs in place of the model.
    ///
    /// In [`build`](Self::build), a relative path is in `OUT_DIR`.
    ///
    /// ```no_run
    /// onnx_lift::Lift::new("model.onnx").weights("dist/model.safetensors").write("src/model.rs")?;
    /// # Ok::<(), onnx_lift::Error>(())
    /// ```
    pub fn weights(self, path: impl Into<PathBuf>) -> Self {
        Self { weights: Some(path.into()), ..self }
    }

    /// Puts the weights into the program, for `Model::embedded`. Unless [`weights`](Self::weights) says otherwise,
    /// their file is written beside the source.
    ///
    /// ```no_run
    /// onnx_lift::Lift::new("model.onnx").embed(true).build("model.rs")?;
    /// # Ok::<(), onnx_lift::Error>(())
    /// ```
    pub fn embed(self, embed: bool) -> Self {
        Self { embed, ..self }
    }

    /// Has the source include this plan from `onnx-lift tune`, which every session and export of it then applies.
    ///
    /// ```no_run
    /// onnx_lift::Lift::new("model.onnx").plan("model.plan").build("model.rs")?;
    /// # Ok::<(), onnx_lift::Error>(())
    /// ```
    pub fn plan(self, path: impl Into<PathBuf>) -> Self {
        Self { plan: Some(path.into()), ..self }
    }

    /// Lets [`write`](Self::write) replace any file but the model and its data.
    ///
    /// ```no_run
    /// onnx_lift::Lift::new("model.onnx").force(true).write("src/model.rs")?;
    /// # Ok::<(), onnx_lift::Error>(())
    /// ```
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// The source, as for a file in the current folder. Nothing is written.
    pub fn source(&self) -> Result<String> {
        Ok(self.lifting(None)?.source)
    }

    /// Writes the source, and the weights if they are asked for. A file that is already current is left untouched.
    ///
    /// Outside `OUT_DIR`, it replaces only an empty file, an unedited lift or a weights file of its own. Any other
    /// file is an error, unless [`force`](Self::force) is set.
    ///
    /// ```no_run
    /// onnx_lift::Lift::new("model.onnx").write("src/model.rs")?;
    /// # Ok::<(), onnx_lift::Error>(())
    /// ```
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save(&self.lifting(Some(path.as_ref()))?, Some(path.as_ref()))
    }

    /// For a build script: writes to this name in `OUT_DIR`, and has Cargo watch the model and its external data.
    pub fn build(&self, name: impl AsRef<Path>) -> Result<()> {
        let out = PathBuf::from(
            env::var_os("OUT_DIR").ok_or_else(|| error!(Usage, "OUT_DIR is not set; outside build.rs, use `write`"))?,
        );
        let lift = Self { weights: self.weights.as_ref().map(|weights| out.join(weights)), ..self.clone() };
        let path = out.join(name);
        let lifting = lift.lifting(Some(&path))?;
        for file in &lifting.decoded.files {
            // A line break in a data file's name would start another instruction to Cargo.
            let plain = |path: &&Path| path.to_str().is_some_and(|text| !text.contains(['\n', '\r']));
            let watched =
                file.ancestors().find(plain).filter(|path| !path.as_os_str().is_empty()).unwrap_or(Path::new("."));
            println!("cargo::rerun-if-changed={}", watched.display());
        }
        lift.save(&lifting, Some(&path))
    }

    /// `output` is where the source will go.
    pub(crate) fn lifting(&self, output: Option<&Path>) -> Result<Lifting> {
        let decoded = decode_file(&self.model)?;
        let weights = self.weights_path(output);
        let has_weights_file = weights.is_some();
        // A file of weights serves both styles, whichever was lifted with it.
        let tidied = match self.style == Style::Structured {
            true => tidy(&decoded.graph).in_file(&self.model)?,
            false if has_weights_file => tidy_with_all_constraints(&decoded.graph).unwrap_or_default(),
            false => None,
        };
        let spelled = tidied.as_ref().filter(|_| self.style == Style::Structured);
        let file =
            weights.as_ref().unwrap_or(&self.model).file_name().unwrap_or_default().to_string_lossy().into_owned();
        let from_source =
            |path: &Path| relative(output.filter(|output| !is_stream(output)).map_or(Path::new("."), folder_of), path);
        let embedded = weights.filter(|_| self.embed).map(|weights| from_source(&weights));
        let plan = self.plan.as_deref().map(|plan| DataFile::open(plan).and_then(|_| from_source(plan)));
        let fingerprint = decoded.fingerprint();
        let options = Options {
            style: self.style,
            file,
            fingerprint: spelled.map_or(fingerprint.to_string(), |graph| fingerprint.with_tidied(graph)),
            embedded: embedded.transpose()?,
            plan: plan.transpose()?,
        };
        let (source, mut weights) = codegen::with_deep_stack(|| {
            let Written { program, weights } = lift(spelled.unwrap_or(&decoded.graph), &options);
            (codegen::print(&program), weights)
        })?;
        let source = source.in_file(&self.model)?;
        if !has_weights_file {
            return Ok(Lifting { source, decoded, weights, shapes: DeclaredShapes::default(), for_version_1: None });
        }
        add_unloaded_weights(&decoded.graph, &mut weights);
        let shapes = tidied.iter().fold(DeclaredShapes::of(&decoded.graph), DeclaredShapes::with);
        let for_version_1 = for_version_1(&decoded, &weights)?;
        Ok(Lifting { source, decoded, weights, shapes, for_version_1 })
    }

    /// Writes the weights if they are asked for, and the source if it has a path. Either both change or neither.
    pub(crate) fn save(&self, lifting: &Lifting, output: Option<&Path>) -> Result<()> {
        let inputs = || lifting.decoded.files.iter().map(PathBuf::as_path);
        let weights = self.weights_path(output);
        if let Some(path) = &weights {
            refuse_overwrite(path, inputs())?;
            if is_stream(path) {
                bail!(Usage, "{}: the source names the file of its weights, so they need a file", path.display());
            }
            if output.map(resolved).transpose()? == Some(resolved(path)?) {
                bail!(Usage, "{}: the source and the weights need different paths", path.display());
            }
        }
        if let Some(path) = output {
            refuse_overwrite(path, inputs())?;
        }
        let check_replaceable = || {
            output.map_or(Ok(()), |path| guard::check_source(path, &lifting.source))?;
            weights.as_deref().map_or(Ok(()), guard::check_weights)
        };
        if !self.force {
            check_replaceable()?;
        }

        let mut staged = Vec::new();
        if let Some(path) = weights.as_deref().filter(|path| !lifting.weights_are_current(path)) {
            staged.push(Staged::write(path, |file| lifting.write_weights(file))?);
            // Large weights take long enough to write for an editor to save the source meanwhile.
            if !self.force {
                check_replaceable()?;
            }
        }
        if let Some(path) = output
            && contents_to_replace(path)?.is_none_or(|old| old != lifting.source)
        {
            staged.push(Staged::write(path, |file| Ok(file.write_all(lifting.source.as_bytes())?))?);
        }
        Staged::commit_all(staged)
    }

    pub(crate) fn weights_path(&self, output: Option<&Path>) -> Option<PathBuf> {
        let beside = || {
            output
                .map_or_else(|| self.model.file_name().unwrap_or_default().into(), Path::to_owned)
                .with_extension("safetensors")
        };
        self.weights.clone().or_else(|| self.embed.then(beside))
    }
}

impl Lifting {
    /// Whether the file holds exactly what would be written.
    pub fn weights_are_current(&self, path: &Path) -> bool {
        /// Takes bytes as long as they are the next ones of a file.
        struct Expecting<'a>(&'a [u8]);
        impl Write for Expecting<'_> {
            fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
                self.0 = self.0.strip_prefix(bytes).ok_or(std::io::ErrorKind::InvalidData)?;
                Ok(bytes.len())
            }

            fn flush(&mut self) -> std::io::Result<()> {
                Ok(())
            }
        }
        let compare = |file: DataFile| {
            let mut rest = Expecting(file.bytes()?);
            self.write_weights(&mut rest).map(|()| rest.0.is_empty())
        };
        DataFile::open(path).and_then(compare).unwrap_or(false)
    }

    fn write_weights(&self, out: &mut dyn Write) -> Result<()> {
        // A weight that several modules load is stored once, under its own name if one of them uses that.
        let (mut weights, mut seen): (Vec<_>, _) = (self.weights.iter().collect(), FxHashSet::default());
        weights.sort_by_key(|weight| weight.key != weight.stored.name);
        weights.retain(|weight| seen.insert(&weight.stored.name));
        let named: Vec<_> = weights.iter().map(|weight| (&*weight.key, &*weight.stored)).collect();
        let notes = ModelNotes {
            fingerprint: self.decoded.fingerprint().to_string(),
            header: self.decoded.header.clone(),
            shapes: self.shapes.clone(),
            for_version_1: self.for_version_1.clone(),
        };
        safetensors::write(out, &named, Some(&notes))
    }
}

/// Adds the weights that tidying has made needless, which a flat or an earlier source still loads.
fn add_unloaded_weights(graph: &Graph, weights: &mut Vec<LoadedWeight>) {
    let mut keys: FxHashSet<String> = weights.iter().map(|weight| weight.key.clone()).collect();
    let mut names: FxHashSet<String> = weights.iter().map(|weight| weight.stored.name.clone()).collect();
    graph.body.for_each_constant(&mut |constant| {
        if !constant.is_literal() && names.insert(constant.stored.name.clone()) {
            let mut key = constant.stored.name.clone();
            while !keys.insert(key.clone()) {
                key.push('_');
            }
            weights.push(LoadedWeight { key, stored: constant.stored.clone() });
        }
    });
}

/// What lets a weights file serve an edited source from release 0.1.0 too, if it needs anything.
fn for_version_1(model: &Decoded, written: &[LoadedWeight]) -> Result<Option<ForVersion1>> {
    let earlier = decode_file_for(&model.files[0], Version::One)?;
    if earlier.fingerprint().matches(model.fingerprint()) {
        return Ok(None);
    }
    let mut seen: FxHashSet<&str> = written.iter().map(|weight| &*weight.stored.name).collect();
    let mut weights = Vec::new();
    earlier.graph.body.for_each_constant(&mut |constant| {
        if !constant.is_literal() && seen.insert(&constant.stored.name) {
            weights.push(Stored::clone(&constant.stored));
        }
    });
    Ok(Some(ForVersion1 { fingerprint: earlier.fingerprint().to_string(), weights }))
}

/// The path of `file` from `folder`, with `/` on every system.
fn relative(folder: &Path, file: &Path) -> Result<String> {
    let (folder, file) = (resolved(folder)?, resolved(folder_of(file))?.join(file.file_name().unwrap_or_default()));
    let shared = folder.components().zip(file.components()).take_while(|(a, b)| a == b).count();
    let steps = folder.components().skip(shared).map(|_| Component::ParentDir).chain(file.components().skip(shared));
    Ok(steps.map(|step| step.as_os_str().to_string_lossy()).collect::<Vec<_>>().join("/"))
}

//! Finds external data, and keeps its locations inside the model's folder.

use std::{
    collections::BTreeMap,
    fs,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use crate::{
    Result,
    error::{Context, quoted},
    files::{DataFile, folder_of},
    graph::{
        Data,
        proto::{StringStringEntryProto, text},
    },
};

pub(super) struct DataFolder {
    /// The folder in which the model was named.
    named: PathBuf,
    /// That folder and the one that the model's link leads to, without links. Data must lie in one of them, which
    /// admits the Hugging Face cache and nothing else.
    roots: [PathBuf; 2],
    /// The files are filed by the location that the model gives.
    files: BTreeMap<String, (PathBuf, Arc<DataFile>)>,
}

impl DataFolder {
    pub fn around(path: &Path, model: &DataFile) -> Result<Self> {
        let named = folder_of(path).to_owned();
        let roots = [fs::canonicalize(&named).in_file(&named)?, folder_of(&model.path).to_owned()];
        Ok(Self { named, roots, files: BTreeMap::new() })
    }

    pub fn into_paths(self) -> Vec<PathBuf> {
        self.files.into_values().map(|(path, _)| path).collect()
    }

    /// The `size` bytes that a tensor's `external_data` points at.
    pub fn locate(&mut self, entries: &[StringStringEntryProto], size: usize) -> Result<Data> {
        let entry = |key: &str| entries.iter().rfind(|entry| entry.key() == key.as_bytes()).map(|e| text(e.value()));
        let number = |key: &str| {
            let parse =
                |value: String| value.parse().map_err(|_| error!(Model, "its {key} {} is no number", quoted(value)));
            entry(key).map(parse).transpose()
        };
        let Some(location) = entry("location") else { bail!(Model, "its external data has no location") };
        let offset: u64 = number("offset")?.unwrap_or(0);
        // Like ONNX Runtime, this reads a length of 0 as none.
        if let Some(length) = number("length")?.filter(|&length| length != 0 && length != size as u64) {
            bail!(Model, "its shape needs {size} bytes, and its external data has the length {length}");
        }
        let file = self.open(&location)?;
        if offset.checked_add(size as u64).is_none_or(|end| end > file.stamp.length) {
            let (name, length) = (quoted(&location), file.stamp.length);
            bail!(
                Model,
                "it needs {size} bytes at offset {offset} of {name}, which has {length}; fetch the whole file"
            );
        }
        Ok(Data::File { file, offset, length: size })
    }

    fn open(&mut self, location: &str) -> Result<Arc<DataFile>> {
        if let Some((_, file)) = self.files.get(location) {
            return Ok(file.clone());
        }
        let escapes = || error!(Model, "its data {} lies outside the model's folder; move it inside", quoted(location));
        // Checked before the file system is asked, so that a model cannot probe for files.
        let mut depth = 0_usize;
        for component in Path::new(location).components() {
            depth = match component {
                Component::Normal(_) => depth + 1,
                Component::CurDir => depth,
                Component::ParentDir => depth.checked_sub(1).ok_or_else(escapes)?,
                Component::RootDir | Component::Prefix(_) => return Err(escapes()),
            };
        }
        // Where only the model is a link, its data is beside the file that it leads to.
        let places = [self.named.join(location), self.roots[1].join(location)];
        let Some(path) = places.into_iter().find(|path| path.is_file()) else {
            bail!(
                Model,
                "its data file {} is missing or not a regular file; put it beside the model",
                quoted(location)
            );
        };
        let file = Arc::new(DataFile::open(&path)?);
        if !self.roots.iter().any(|root| file.path.starts_with(root)) {
            return Err(escapes());
        }
        self.files.insert(location.to_owned(), (path, file.clone()));
        Ok(file)
    }
}

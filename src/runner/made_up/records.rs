//! Reads the data sets of a folder in the layout of ONNX's backend tests.

use std::{fs, path::Path};

use crate::{
    Port, Result,
    error::Context,
    graph::Graph,
    runner::{inputs, made_up::DataSet},
    runtime::Named,
};

/// A model's file has none.
pub(in crate::runner) fn read(path: &Path, original: &Graph) -> Result<Vec<DataSet>> {
    if !path.is_dir() {
        return Ok(Vec::new());
    }
    let mut names = Vec::new();
    for entry in fs::read_dir(path).in_file(path)? {
        names.extend(entry?.file_name().into_string().ok().filter(|name| name.starts_with("test_data_set_")));
    }
    names.sort();
    let mut sets = Vec::new();
    for name in names {
        let inputs = side(&path.join(&name), "input", &original.inputs)?;
        let expected = side(&path.join(&name), "output", &original.outputs)?;
        sets.push(DataSet { name, inputs, expected });
    }
    Ok(sets)
}

fn side(folder: &Path, stem: &str, ports: &[Port]) -> Result<Named<'static>> {
    let read = |(number, port): (usize, &Port)| {
        Ok((port.name.clone(), inputs::read(&folder.join(format!("{stem}_{number}.pb")), port)?))
    };
    ports.iter().enumerate().map(read).collect()
}

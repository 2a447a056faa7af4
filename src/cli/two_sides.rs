//! `onnx-lift compare` and `diff`. Two models are handled here, and a source in the program that it compiles to.

use std::path::Path;

use serde_json::Value as Json;

use crate::{
    Lift, Result,
    codegen::with_deep_stack,
    graph::{Graph, decode::decode_file},
    lift::places,
    runner::{
        args::{CompareFlags, DiffFlags, SideFlags, is_source},
        both::Which,
        compare, diff,
        side::{Places, places_as_json},
        verify::model_of,
    },
    tidy::tidy_with_all_constraints,
};

pub(super) fn compare(flags: &CompareFlags) -> Result<bool> {
    if flags.sides.b.is_none() && !flags.sides.has_two_weights() && !flags.has_two_sessions() {
        bail!(
            Usage,
            "name a second model or source, or two settings, as in `--optimization none,all` or `--device cpu,cuda`"
        );
    }
    if flags.plan.path.is_some() && !is_source(flags.sides.paths().b) {
        bail!(Usage, "--plan rewrites the second side, which must be a source; lift the model first");
    }
    let lift = |which: Which| Lift::new(model_of(flags.sides.paths()[which])).source();
    with_sources(&flags.sides).unwrap_or_else(|| compare::run(flags, &[], &|_, graph| find_places(graph), Some(&lift)))
}

pub(super) fn diff(flags: &DiffFlags) -> Result<bool> {
    if flags.sides.b.is_none() && !flags.sides.has_two_weights() {
        bail!(Usage, "name a second model or source");
    }
    with_sources(&flags.sides).unwrap_or_else(|| diff::run(flags, &[], &|_, graph| find_places(graph)))
}

pub(super) fn find_places(graph: &Graph) -> Result<Places> {
    with_deep_stack(|| places::of_values(graph))
}

/// Hands the command to the compiled sources. It is `None` if both sides are models.
fn with_sources(flags: &SideFlags) -> Option<Result<bool>> {
    let paths = flags.paths();
    let (mut sources, models): (Vec<&Path>, Vec<&Path>) =
        [paths.a, paths.b].into_iter().partition(|path| is_source(path));
    sources.dedup();
    if sources.is_empty() {
        let has_weight_flags = !flags.models.is_empty() || !flags.overrides.is_empty();
        return has_weight_flags
            .then(|| Err(error!(Usage, "--model and --override give a source its weights; name a .rs file")));
    }
    if !flags.overrides.is_empty() && !is_source(paths.b) {
        return Some(Err(error!(Usage, "--override changes the weights of the second side; name the source last")));
    }
    let run = || super::run::run(&sources, models.first().map(|model| places_in(model)).transpose()?);
    Some(run())
}

/// Only the program knows whether its source is tidied, so it gets the places in both graphs.
fn places_in(model: &Path) -> Result<Json> {
    let graph = decode_file(&model_of(model))?.graph;
    let tidied = tidy_with_all_constraints(&graph)?.map(|tidied| find_places(&tidied)).transpose()?;
    Ok(places_as_json(&find_places(&graph)?, tidied.as_ref()))
}

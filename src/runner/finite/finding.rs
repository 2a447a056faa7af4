//! What `--check-finite` reports.

use std::fmt;

use serde_json::{Value as Json, json};

use crate::{
    AnyTensor,
    error::quoted,
    graph::{Node, NodeSource, Site},
    runner::distance::index_of,
    tensor::summary::Summary,
};

pub(super) enum Culprit {
    Weight(String),
    Input(String),
    /// A result of the finding's node.
    Value,
    /// An output of the whole run, although no node gives it by itself.
    Output(String),
}

pub(in crate::runner) struct Finding {
    culprit: Culprit,
    /// The type and shape, how many elements are not finite, and where the first is.
    contents: String,
    /// The node that makes the value, or the first that reads the weight.
    node: Option<(String, NodeSource)>,
    /// What the node reads.
    pub(super) inputs: Vec<String>,
    /// The turn of each loop around the node, from the innermost outwards.
    pub(super) turns: Vec<usize>,
}

impl Finding {
    pub(super) fn new(culprit: Culprit, tensor: &AnyTensor, node: Option<&Node>) -> Self {
        let summary = Summary::of(tensor);
        let kinds = summary.map(|summary| summary.kinds_not_finite()).unwrap_or_default();
        let index = index_of(summary.and_then(|summary| summary.first_not_finite).unwrap_or(0), tensor.shape());
        let contents = format!("{} with {kinds}, the first at {index:?}", tensor.describe());
        let node = node.map(|node| (node.op.name().to_owned(), node.source.clone()));
        Self { culprit, contents, node, inputs: Vec::new(), turns: Vec::new() }
    }

    pub fn as_json(&self) -> Json {
        let (kind, name) = match &self.culprit {
            Culprit::Weight(name) => ("weight", Some(name)),
            Culprit::Input(name) => ("input", Some(name)),
            Culprit::Value => ("value", None),
            Culprit::Output(name) => ("output", Some(name)),
        };
        let source = self.node.as_ref().map(|(_, source)| source);
        let site = source.and_then(NodeSource::site);
        json!({
            "kind": kind,
            "name": name,
            "contents": self.contents,
            "operator": self.node.as_ref().map(|(operator, _)| operator),
            "module": source.map(NodeSource::module),
            "file": site.map(Site::file),
            "line": site.map(Site::line),
            "turns": self.turns.iter().rev().collect::<Vec<_>>(),
            "inputs": self.inputs,
        })
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (contents, place) =
            (&self.contents, self.node.as_ref().map(|(operator, source)| source.describe(operator)));
        write!(f, "not finite: ")?;
        match (&self.culprit, place) {
            (Culprit::Weight(name), Some(place)) => write!(f, "{place} reads the weight {}, {contents}", quoted(name))?,
            (Culprit::Weight(name), None) => write!(f, "the weight {} is {contents}", quoted(name))?,
            (Culprit::Input(name), _) => write!(f, "the input {} is {contents}", quoted(name))?,
            (Culprit::Value, place) => write!(f, "{} gives {contents}", place.unwrap_or_default())?,
            (Culprit::Output(name), _) => write!(
                f,
                "the output {} is {contents}, although no operator gives a NaN by itself; \
                 `onnx-lift compare --optimization none,all` finds the module",
                quoted(name)
            )?,
        }
        for (depth, turn) in self.turns.iter().enumerate() {
            write!(
                f,
                "{} turn {turn} of {}",
                if depth == 0 { ", in" } else { " in" },
                if depth == 0 { "its loop" } else { "the loop around that" }
            )?;
        }
        self.inputs.iter().try_for_each(|input| write!(f, "\n  {input}"))
    }
}

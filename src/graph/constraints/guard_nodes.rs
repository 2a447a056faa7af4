//! Adds nodes to an exported model that fail when its inputs violate a constraint.
//!
//! Each guard computes integers that are 0 if its checks pass, and uses them as indices into a table of one element. No
//! output depends on a guard, so that the optimizer treats the rest of the graph as it would without them. ONNX Runtime
//! still runs it. Every operator here has the same form in all opsets from 7.

use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    checks::{Branch, InputAxis, Requirement, ShapeCheck, list_checks},
    to_family_pattern,
};
use crate::{
    ElementType, Port, Result,
    graph::{
        Graph, Stored,
        proto::{AttributeProto, GraphProto, NodeProto, TensorFields, attribute_proto::AttributeType, field},
    },
};

/// `proto` is the encoded form of `graph`.
pub(crate) fn add_guard_nodes(graph: &Graph, proto: &mut GraphProto) -> Result<()> {
    let checks = list_checks(graph);
    if checks.is_empty() {
        return Ok(());
    }
    // The inputs of one family share a guard.
    let (mut groups, mut group_indices): (Vec<Vec<&ShapeCheck>>, FxHashMap<_, _>) = Default::default();
    for check in &checks {
        let family = to_family_pattern(&graph.inputs[check.subject.input].name);
        let index = *group_indices
            .entry((family, &check.dimension, check.requirement, &check.branches))
            .or_insert(groups.len());
        groups.resize(groups.len().max(index + 1), Vec::new());
        groups[index].push(check);
    }
    let mut builder = GuardBuilder::new(&graph.inputs, proto);
    builder.concatenate_shapes(&checks);
    groups.iter().try_for_each(|group| builder.add_guard(group))
}

struct GuardBuilder<'a> {
    ports: &'a [Port],
    proto: &'a mut GraphProto,
    used_names: FxHashSet<Bytes>,
    /// The shapes of the checked inputs as one list, and the index of each input's first dimension in that.
    dimensions: Bytes,
    offsets: FxHashMap<usize, usize>,
}

impl<'a> GuardBuilder<'a> {
    fn new(ports: &'a [Port], proto: &'a mut GraphProto) -> Self {
        let mut used_names: FxHashSet<Bytes> =
            proto.input.iter().chain(&proto.output).filter_map(|port| port.name.clone()).collect();
        used_names.extend(proto.initializer.iter().filter_map(|tensor| tensor.fields.name.clone()));
        Self { ports, proto, used_names, dimensions: Bytes::new(), offsets: FxHashMap::default() }
    }

    fn concatenate_shapes(&mut self, checks: &[ShapeCheck]) {
        let (mut shapes, mut offset) = (Vec::new(), 0);
        for check in checks {
            let reference = match check.requirement {
                Requirement::Equal(reference) | Requirement::EqualOrOne(reference) => reference,
                Requirement::AtLeast(_) => check.subject,
            };
            for input in [check.subject.input, reference.input] {
                if !self.offsets.contains_key(&input) {
                    let port = &self.ports[input];
                    self.offsets.insert(input, offset);
                    offset += port.shape.dims().unwrap_or_default().len();
                    shapes.push(self.add_node("Shape", &[&port.name.clone().into()]));
                }
            }
        }
        self.dimensions = self.add_node("Concat", &shapes.iter().collect::<Vec<_>>());
        self.set_attribute("axis", 0);
    }

    /// The checks differ only in their subject.
    fn add_guard(&mut self, checks: &[&ShapeCheck]) -> Result<()> {
        let ShapeCheck { dimension, subject, requirement, branches } = checks[0];
        let actual = self.gather_dimensions(checks.iter().map(|check| check.subject))?;
        let one = self.add_constant(&[1])?;
        let (mut violation, condition) = match *requirement {
            Requirement::Equal(reference) | Requirement::EqualOrOne(reference) => {
                let expected = self.gather_dimensions([reference].into_iter())?;
                let mut difference = self.add_node("Sub", &[&actual, &expected]);
                let mut condition = format!("equal that of input `{}`", self.ports[reference.input].name);
                if *requirement == Requirement::EqualOrOne(reference) {
                    let excess = self.add_node("Sub", &[&actual, &one]);
                    difference = self.add_node("Mul", &[&difference, &excess]);
                    condition += " or be 1";
                }
                (difference, condition)
            }
            Requirement::AtLeast(minimum) => {
                let (dividend, divisor) =
                    (self.add_constant(&[minimum as i64])?, self.add_node("Add", &[&actual, &one]));
                (self.add_node("Div", &[&dividend, &divisor]), format!("be at least {minimum}"))
            }
        };
        for Branch { flag, value } in branches {
            let mut is_taken = self.add_node("Cast", &[&self.ports[*flag].name.clone().into()]);
            self.set_attribute("to", ElementType::I64.id().into());
            if !value {
                is_taken = self.add_node("Sub", &[&one, &is_taken]);
            }
            violation = self.add_node("Mul", &[&violation, &is_taken]);
        }
        // An index of -1 would be valid.
        let indices = self.add_node("Add", &[&violation, &violation]);
        self.add_node("Gather", &[&one, &indices]);

        let name = &self.ports[subject.input].name;
        let inputs = if checks.len() == 1 { name.clone() } else { to_family_pattern(name) };
        let message = self.create_name(format!("dimension `{dimension}` of input `{inputs}` must {condition}"));
        self.proto.node.last_mut().into_iter().for_each(|gather| gather.name = Some(message.clone()));
        Ok(())
    }

    fn gather_dimensions(&mut self, axes: impl Iterator<Item = InputAxis>) -> Result<Bytes> {
        let indices: Vec<i64> = axes.map(|axis| (self.offsets[&axis.input] + axis.axis) as i64).collect();
        let indices = self.add_constant(&indices)?;
        Ok(self.add_node("Gather", &[&self.dimensions.clone(), &indices]))
    }

    fn add_constant(&mut self, elements: &[i64]) -> Result<Bytes> {
        let name = self.create_name(format!("guard@constant{}", self.proto.initializer.len()));
        let tensor = Stored::ints(vec![elements.len()], elements).to_proto()?;
        self.proto.initializer.push(TensorFields { name: Some(name.clone()), ..tensor }.into());
        Ok(name)
    }

    /// Returns the name of the node's output.
    fn add_node(&mut self, operator: &str, inputs: &[&Bytes]) -> Bytes {
        let name = self.create_name(format!("guard@{}", self.proto.node.len()));
        self.proto.node.push(NodeProto {
            name: Some(name.clone()),
            op_type: field(operator),
            input: inputs.iter().copied().cloned().collect(),
            output: vec![name.clone()],
            ..NodeProto::default()
        });
        name
    }

    /// Sets an attribute of the node that was added last.
    fn set_attribute(&mut self, name: &str, value: i64) {
        let attribute = AttributeProto {
            name: field(name),
            r#type: Some(AttributeType::Int.into()),
            i: Some(value),
            ..AttributeProto::default()
        };
        self.proto.node.last_mut().into_iter().for_each(|node| node.attribute.push(attribute.clone()));
    }

    fn create_name(&mut self, mut name: String) -> Bytes {
        while !self.used_names.insert(name.clone().into()) {
            name.push('_');
        }
        name.into()
    }
}

#[cfg(all(test, feature = "runtime"))]
mod tests {
    use crate::{
        Options, Result, Tensor,
        graph::{
            constraints::checks::tests::{DECODER_RUNS, create_decoder},
            export::{Target, export},
        },
        runtime::{Engine, Named, Placing},
    };

    #[test]
    fn an_export_rejects_the_same_inputs_as_a_session() -> Result<()> {
        let directory = tempfile::tempdir()?;
        let (mut graph, path) = (create_decoder(), directory.path().join("model.onnx"));
        export(&graph, &Default::default(), &[], Target { path: &path, force: false })?;
        graph.constraints.clear();
        let engine = Engine::plain(&path, &graph, &Options::new())?;
        for (lengths, flag, expected) in DECODER_RUNS {
            let mut inputs: Named = vec![("flag".into(), Tensor::new([], vec![flag])?.into())];
            for (port, length) in graph.inputs.iter().zip(lengths) {
                inputs.push((port.name.clone(), Tensor::from(vec![0.0_f32; length]).into()));
            }
            let error = engine.run(inputs, Placing::default()).err().map(|error| error.to_string());
            assert_eq!(error.is_some(), expected.is_some(), "{lengths:?}: {error:?}");
            assert!(
                error.as_ref().is_none_or(|error| error.contains("dimension `b` of input") && error.contains("`ids`")),
                "{error:?}"
            );
        }
        Ok(())
    }
}

//! Upgrades `Upsample` and the `Resize` of opset 10, with the results of ONNX Runtime's kernels.
//!
//! Both use asymmetric coordinates. In nearest mode, a coordinate is rounded up on an axis with a scale below 1, and down
//! on any other axis. From opset 11 on, one `nearest_mode` applies to all axes.

use bytes::Bytes;

use super::{find_operator, take_attribute};
use crate::{
    graph::{Attribute, Constant, Graph, Node, Operand, Stored},
    numbers,
    schema::Form,
};

pub(super) fn replace_by_resize(graph: &mut Graph, mut node: Node, version: i64) -> Vec<Node> {
    if let Some(Attribute::Data(_, scales)) = take_attribute(&mut node, "scales") {
        node.inputs.push(Some(Operand::Constant(scales)));
    }
    let is_upsample = node.op.is("Upsample");
    node.op = find_operator("Resize", version);
    let [Some(input), Some(scales)] = &node.inputs.clone()[..] else { return vec![node] };
    if version == 10 {
        return vec![node];
    }
    let is_nearest = node.constant_attribute("mode").is_none_or(|mode| mode.stored.text() == Some("nearest"));
    let mut builder = ResizeBuilder { graph, template: &node, version, nodes: Vec::new() };
    if !is_nearest {
        builder.add_resize(input, scales, None);
    } else if is_upsample || are_all_scales(scales, |scale| scale >= 1.0) {
        builder.add_resize(input, scales, Some("floor"));
    } else if are_all_scales(scales, |scale| scale <= 1.0) {
        builder.add_resize(input, scales, Some("ceil"));
    } else {
        builder.add_mixed_resize(input, scales);
    }
    let mut nodes = builder.nodes;
    if let Some(last) = nodes.last_mut() {
        last.outputs = node.outputs;
    }
    nodes
}

/// Returns `false` if `scales` is not a literal.
fn are_all_scales(scales: &Operand, predicate: fn(f64) -> bool) -> bool {
    let Some(Constant { stored, .. }) = scales.constant().filter(|scales| scales.is_literal()) else { return false };
    stored.bytes().is_ok_and(|bytes| numbers::reals(stored.element, &bytes, stored.count()).all(predicate))
}

fn create_floats(shape: Vec<usize>, values: &[f32]) -> Operand {
    Operand::Constant(Constant::literal(Stored::floats(shape, values)))
}

struct ResizeBuilder<'a> {
    graph: &'a mut Graph,
    /// The old node, which has the attribute `mode` and the source location.
    template: &'a Node,
    version: i64,
    nodes: Vec<Node>,
}

impl ResizeBuilder<'_> {
    fn add_node(&mut self, operator: &str, inputs: &[&Operand]) -> Operand {
        let output = self.graph.add_value(Bytes::new(), None);
        self.nodes.push(Node {
            op: find_operator(operator, self.version),
            inputs: inputs.iter().map(|&input| Some(input.clone())).collect(),
            attributes: Vec::new(),
            outputs: vec![Some(output)],
            source: self.template.source.clone(),
        });
        Operand::Value(output)
    }

    fn add_resize(&mut self, input: &Operand, scales: &Operand, nearest_mode: Option<&'static str>) -> Operand {
        let mut attributes = self.template.attributes.clone();
        for (name, text) in [("coordinate_transformation_mode", Some("asymmetric")), ("nearest_mode", nearest_mode)] {
            if let Some(text) = text {
                let value = Constant::literal(Stored::strings(Vec::new(), vec![text.into()]));
                attributes.push((name.into(), Attribute::Data(Form::String, value)));
            }
        }
        let empty_roi = create_floats(vec![0], &[]);
        let output = self.add_node("Resize", &[input, &empty_roi, scales]);
        if let Some(resize) = self.nodes.last_mut() {
            resize.attributes = attributes;
        }
        output
    }

    /// Downsamples the axes with a scale below 1, and then upsamples the others.
    ///
    /// ONNX Runtime copies the input of a `Resize` that changes no dimension, even with a scale such as 1.2. The second step
    /// must do so only if the old node did. So it also doubles the downsampled axes, and a third step halves them.
    fn add_mixed_resize(&mut self, input: &Operand, scales: &Operand) {
        let [half, one, two] = [0.5, 1.0, 2.0].map(|value| create_floats(Vec::new(), &[value]));
        let is_downsampled = self.add_node("Less", &[scales, &one]);
        let mut resized = input.clone();
        for (downsampled_scale, other_scale, nearest_mode) in
            [(scales, &one, "ceil"), (&two, scales, "floor"), (&half, &one, "floor")]
        {
            let step_scales = self.add_node("Where", &[&is_downsampled, downsampled_scale, other_scale]);
            resized = self.add_resize(&resized, &step_scales, Some(nearest_mode));
        }
    }
}

#[cfg(all(test, feature = "runtime"))]
mod tests {
    use crate::{
        Options, Plan, Shape, Tensor,
        graph::{Graph, sample},
        runtime::{Engine, Placing},
    };

    fn run_graph(graph: Graph) -> (Vec<usize>, Vec<f32>) {
        let input = Tensor::new([1, 2, 4, 7], (0..56).map(|index| index as f32).collect()).unwrap();
        let engine = Engine::of_graph(graph, &Options::new().threads(1)).unwrap();
        let output = engine.run(vec![("x".into(), input.into())], Placing::default()).unwrap().swap_remove(0).1;
        let output = output.into_tensor().unwrap().into_typed::<f32>().unwrap();
        (output.shape().to_vec(), output.into_vec().unwrap())
    }

    #[test]
    fn a_plan_keeps_the_result_of_an_old_resize_or_upsample() {
        let plan: Plan = "onnx-lift plan 1\nfold-scales (model)".parse().unwrap();
        let scales = ["2.0, 2.0", "1.5, 2.7", "1.2, 1.1", "0.6, 0.3", "1.0, 0.8", "0.6, 1.1", "2.5, 0.45"];
        for (operator, opset) in [("Resize", 10), ("Upsample", 9)] {
            for scales in scales.iter().filter(|scales| operator == "Resize" || !scales.contains("0.")) {
                for mode in ["nearest", "linear"] {
                    for operand in ["computed", &format!("[1.0, 1.0, {scales}]")] {
                        let nodes = format!(
                            "x: [n, c, h, w]; computed = Abs([1.0, 1.0, {scales}]); y = Resize(x, _, {operand}, mode='{mode}')"
                        );
                        let mut original = sample::graph(&nodes);
                        original.opsets.insert(String::new(), opset);
                        original.outputs[0].shape = Shape::ANY;
                        for (node, name) in original.body.nodes.iter_mut().zip(["Abs", operator]) {
                            node.op = super::find_operator(name, opset);
                            node.inputs.retain(Option::is_some);
                        }
                        let mut upgraded = original.clone();
                        plan.apply(&mut upgraded).unwrap();
                        assert_eq!(run_graph(upgraded), run_graph(original), "{operator}: {nodes}");
                    }
                }
            }
        }
    }
}

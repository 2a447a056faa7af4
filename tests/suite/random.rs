//! Generates random valid models: layers that repeat exactly or nearly, subgraphs, functions, gaps and awkward names.

use fastrand::Rng;

use crate::onnx::*;

/// Every value has this shape, so any operator can follow any other.
const SHAPE: &str = "2 3";
const AWKWARD: &[&str] = &[
    "self", "type", "x", "X", "add", "shape", "a.b", "a_b", "1", "_", "输入", "weights", "inputs", "\"*/\n", "{}",
    "Model", "fn", "foo", "layer", "index",
];
const NUMBERS: &[f32] = &[0.5, -0.0, 1.0, -1.0, 2.0, 1e-12, std::f32::consts::PI, 314.0 / 100.0, 0.1, -3.0];

/// How an exporter would name things.
#[derive(Clone, Copy, PartialEq)]
enum Naming {
    Scopes,
    WeightsOnly,
    Nothing,
}

struct Generator {
    /// Decides what varies from one layer to the next. Structure comes from generators that are seeded alike.
    random: Rng,
    naming: Naming,
    opset: i64,
    count: usize,
    constants: Vec<TensorProto>,
    weights: Vec<String>,
    has_function: bool,
}

pub fn model(seed: u64) -> ModelProto {
    let mut random = Rng::with_seed(seed);
    let naming = [Naming::Scopes, Naming::Scopes, Naming::WeightsOnly, Naming::Nothing][random.usize(..4)];
    let (opset, mut shape) = ([11, 13, 18, 21][random.usize(..4)], random.fork());
    let mut generator =
        Generator { random, naming, opset, count: 0, constants: Vec::new(), weights: Vec::new(), has_function: false };
    let mut values = vec![generator.name(), generator.name()];
    let mut graph =
        GraphProto::new().input(&values[0], F32, SHAPE).input(&values[1], F32, SHAPE).input("flag", Bool, "");
    for stage in 0..shape.usize(1..4) {
        let (structure, has_cache) = (shape.u64(..3) + 3 * seed, shape.u8(..4) == 0);
        let scope = [AWKWARD[shape.usize(..AWKWARD.len())], "layers"][shape.usize(..2)];
        for layer in 0..shape.usize(1..7) {
            let mut inputs = vec![values[1].clone(), values[values.len() - 1].clone()];
            let (past, present) = (
                format!("past{}.{layer}", ["", "_b", "_c"][stage]),
                format!("present{}.{layer}", ["", "_b", "_c"][stage]),
            );
            if has_cache {
                graph = graph.input(&past, F32, SHAPE);
                inputs.insert(1, past);
            }
            let structure = if shape.u8(..8) == 0 { shape.u64(..) } else { structure };
            let scope = format!("/stage.{stage}/{scope}.{layer}");
            let result = generator.block(&mut graph, &mut Rng::with_seed(structure), &scope, inputs.clone(), 0);
            if has_cache {
                graph = graph
                    .node(&generator.label(&scope, "Max"), &format!("{} {result}", inputs[1]), &present)
                    .output(&present, F32, SHAPE);
            }
            values.push(result);
        }
    }
    graph = graph.output(&values[values.len() - 1], F32, SHAPE);
    for _ in 0..shape.usize(..3) {
        graph = graph.output(&values[shape.usize(..values.len())], F32, SHAPE);
    }
    if shape.bool() {
        shape.shuffle(&mut graph.node);
    }
    graph.initializer = generator.constants;
    let body = GraphProto::new().node("Elu", "a", "t").with("alpha", reference("slope")).node("Min", "t b", "c");
    if generator.has_function { graph.model(opset).function("Cap", "a b", "c", body) } else { graph.model(opset) }
}

impl Generator {
    fn name(&mut self) -> String {
        self.count += 1;
        // Each awkward name stands once as it is, and then with characters that sanitising removes.
        let (awkward, round) = (AWKWARD[self.count % AWKWARD.len()], self.count / AWKWARD.len());
        if self.random.bool() { format!("{awkward}{}", ":".repeat(round)) } else { format!("v{}", self.count) }
    }

    fn label(&self, scope: &str, operator: &str) -> String {
        if self.naming == Naming::Scopes { format!("{scope}/{operator}") } else { operator.into() }
    }

    /// What the structure says, except now and then.
    fn number(&mut self, shape: &mut Rng) -> f32 {
        let usual = shape.usize(..NUMBERS.len());
        NUMBERS[if self.random.u8(..6) == 0 { self.random.usize(..NUMBERS.len()) } else { usual }]
    }

    fn add(&mut self, make: impl FnOnce(&str) -> TensorProto) -> String {
        let name = self.name();
        self.constants.push(make(&name));
        name
    }

    fn weight(&mut self, scope: &str, leaf: &str) -> String {
        let name = match self.random.u8(..12) {
            0 if !self.weights.is_empty() => return self.weights[self.random.usize(..self.weights.len())].clone(),
            1 => self.name(),
            _ if self.naming == Naming::Nothing => self.name(),
            _ => format!("{}.{leaf}", scope[1..].replace('/', ".")),
        };
        let dims: &[i64] = if self.random.u8(..6) == 0 { &[2, 3] } else { &[1, 3] };
        if !self.weights.contains(&name) {
            self.constants.push(floats(&name, dims, &noise(&name, 3 * dims[0] as usize)));
            self.weights.push(name.clone());
        }
        name
    }

    /// Adds steps that read `values` and one another, and returns the last result.
    fn block(
        &mut self,
        graph: &mut GraphProto,
        shape: &mut Rng,
        scope: &str,
        mut values: Vec<String>,
        depth: usize,
    ) -> String {
        for step in 0..shape.usize(1..7) {
            let (last, other) = (values[values.len() - 1].clone(), values[shape.usize(..values.len())].clone());
            let result = match shape.u8(..if depth < 2 { 14 } else { 10 }) {
                10 | 11 => {
                    let (structure, scope) = (shape.u64(..4), format!("{scope}/{}", ["part", "self", "0"][step % 3]));
                    self.block(graph, &mut Rng::with_seed(structure), &scope, vec![other, last], depth + 1)
                }
                choice @ 12.. => self.control_flow(graph, shape, scope, [other, last], depth, choice == 12),
                choice => self.operator(graph, shape, scope, [last, other], (choice, step)),
            };
            values.push(result);
        }
        // Keeps every value small, so that rounding cannot grow past the tolerance.
        self.push(graph, scope, "Tanh", &values[values.len() - 1], None)
    }

    fn push(
        &mut self,
        graph: &mut GraphProto,
        scope: &str,
        operator: &str,
        inputs: &str,
        attribute: Option<(&str, AttributeProto)>,
    ) -> String {
        let (result, node) = (self.name(), std::mem::take(graph));
        let node = node.node(&self.label(scope, operator), inputs, &result);
        *graph = attribute.into_iter().fold(node, |node, (name, value)| node.with(name, value));
        result
    }

    fn operator(
        &mut self,
        graph: &mut GraphProto,
        shape: &mut Rng,
        scope: &str,
        [a, b]: [String; 2],
        (choice, step): (u8, usize),
    ) -> String {
        let (binary, number) = (["Add", "Sub", "Mul"][shape.usize(..3)], self.number(shape));
        let ordered =
            |shape: &mut Rng, other: &str| if shape.bool() { format!("{a} {other}") } else { format!("{other} {a}") };
        let (operator, inputs, attribute) = match choice {
            0 => (binary, ordered(shape, &b), None),
            1 | 2 => (binary, ordered(shape, &self.weight(scope, &format!("w{step}"))), None),
            3 => (binary, ordered(shape, &self.add(|name| floats(name, &[], &[number]))), None),
            4 => ("LeakyRelu", a, Some(("alpha", number.into()))),
            5 => ("Clip", format!("{a} - {}", self.add(|name| floats(name, &[], &[number]))), None),
            6 => ("Sum", [&*a, &*b].repeat(shape.usize(1..9)).join(" "), None),
            7 => (["Neg", "Identity", "Softmax"][shape.usize(..3)], a, None),
            8 => {
                self.has_function = true;
                ("local::Cap", format!("{a} {b}"), Some(("slope", number.into())))
            }
            _ => ("Reshape", format!("{a} {}", self.sizes(graph, scope, &b)), None),
        };
        self.push(graph, scope, operator, &inputs, attribute)
    }

    /// `[size of axis 0, -1]`, as exporters spell it.
    fn sizes(&mut self, graph: &mut GraphProto, scope: &str, value: &str) -> String {
        let (axis, axes, rest) = (
            self.add(|name| ints(name, &[], &[0])),
            self.add(|name| ints(name, &[1], &[0])),
            self.add(|name| ints(name, &[1], &[-1])),
        );
        let all = self.push(graph, scope, "Shape", value, None);
        let size = self.push(graph, scope, "Gather", &format!("{all} {axis}"), None);
        let (inputs, attribute) =
            if self.opset < 13 { (size, Some(("axes", vec![0].into()))) } else { (format!("{size} {axes}"), None) };
        let listed = self.push(graph, scope, "Unsqueeze", &inputs, attribute);
        self.push(graph, scope, "Concat", &format!("{listed} {rest}"), Some(("axis", 0.into())))
    }

    fn control_flow(
        &mut self,
        graph: &mut GraphProto,
        shape: &mut Rng,
        scope: &str,
        values: [String; 2],
        depth: usize,
        is_loop: bool,
    ) -> String {
        let mut body = |this: &mut Self, mut body: GraphProto, values: Vec<String>| {
            let result = this.block(&mut body, shape, scope, values, depth + 1);
            body.output(&result, F32, SHAPE)
        };
        if !is_loop {
            let [yes, no] = [(); 2].map(|()| body(self, GraphProto::new(), values.to_vec()));
            let result = self.push(graph, scope, "If", "flag", Some(("then_branch", yes.into())));
            *graph = std::mem::take(graph).with("else_branch", no);
            return result;
        }
        let ([step, go, state], count) = ([(); 3].map(|()| self.name()), self.add(|name| ints(name, &[], &[2])));
        let params = GraphProto::new()
            .input(&step, I64, "")
            .input(&go, Bool, "")
            .input(&state, F32, SHAPE)
            .output(&go, Bool, "");
        let body = body(self, params, vec![values[0].clone(), state]);
        self.push(graph, scope, "Loop", &format!("{count} - {}", values[1]), Some(("body", body.into())))
    }
}

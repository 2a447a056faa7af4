// Lifted by onnx-lift. This source is the model: what it says is what runs. Checksum: 6a1a6a55a1bd4eb5

use onnx_lift::{ml1, opset18::*, prelude::*};

pub const ORIGIN: Origin = Origin::new("model.onnx", "2:9c75ba07d86bfa52/bf6b0a86f4c74699", &[("ai.onnx", 18), ("ai.onnx.ml", 1)]);

ports! {
    pub struct Inputs {
        x: f32 [1, 2],
        words: String ["n"],
        items: Seq<f32> ["n"],
        maybe: Opt<Seq<f32>> ["n"],
    }

    pub struct Outputs {
        longer: Seq<f32> ["n"],
        same: Opt<Seq<f32>> ["n"],
        scores: Seq<Map<String, f32>> [..],
        echo: String ["n"],
        x: f32 [1, 2],
        y: f32 [1, 2],
        y_2: f32 [1, 2] as "y",
    }
}

pub struct Model {
    pub gain: Weight<f32>,
}

impl Lifted for Model {
    const ORIGIN: Origin = ORIGIN;
    type Inputs<S: Stage> = Inputs<S>;
    type Outputs<S: Stage> = Outputs<S>;

    fn load(weights: &Weights) -> Result<Self> {
        Ok(Self { gain: weights.input("gain", [2], [2])? })
    }

    fn main_graph(&self, inputs: Inputs) -> Outputs {
        let x = inputs.x * &self.gain;
        let scores = ml1::zip_map::<Seq<Map<String, f32>>>(x).classlabels_strings(["no", "yes"]);
        Outputs {
            longer: sequence_insert(inputs.items, x).into(),
            same: inputs.maybe,
            scores: scores.into(),
            echo: inputs.words,
            x: inputs.x,
            y: x,
            y_2: x,
        }
    }
}

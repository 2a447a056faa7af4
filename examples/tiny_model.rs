//! Builds a small network in Rust and writes it as `model.onnx`, with an input in `x.npy`: `tiny_model FOLDER`.

use std::{env, path::PathBuf};

use onnx_lift::{opset21::*, prelude::*, tensor_file};

const WIDTH: usize = 4;

ports! {
    struct Inputs {
        x: f32 ["batch", WIDTH],
    }

    struct Outputs {
        probabilities: f32 ["batch", WIDTH],
    }
}

/// Each layer's matrix and bias.
struct Model(Vec<[Weight<f32>; 2]>);

impl Lifted for Model {
    const ORIGIN: Origin = Origin::new("", "", &[("ai.onnx", 21)]);
    type Inputs<S: Stage> = Inputs<S>;
    type Outputs<S: Stage> = Outputs<S>;

    /// The weights are made up, and named as PyTorch would name them.
    fn load(_: &Weights) -> Result<Self> {
        let weight = |layer: usize, name: &str, shape: &[usize]| {
            let values = (0..shape.iter().product()).map(|index: usize| ((index + 7 * layer) as f32).sin() / 2.0);
            Weight::from_tensor(&format!("layers.{layer}.dense.{name}"), &Tensor::new(shape, values.collect())?)
        };
        let layer = |layer| Ok([weight(layer, "weight", &[WIDTH, WIDTH])?, weight(layer, "bias", &[WIDTH])?]);
        (0..4).map(layer).collect::<Result<_>>().map(Self)
    }

    fn main_graph(&self, inputs: Inputs) -> Outputs {
        let x = self.0.iter().fold(inputs.x, |x, [weight, bias]| x + tanh(matmul(x, weight) + bias));
        Outputs { probabilities: softmax(x).into() }
    }
}

fn main() -> Result<()> {
    let (folder, no_file) = (PathBuf::from(env::args_os().nth(1).unwrap_or_default()), Weights::default());
    Model::load(&no_file)?.export(folder.join("model.onnx"), &no_file)?;
    tensor_file::write(folder.join("x.npy"), &Tensor::new([1, WIDTH], vec![0.5_f32, -1.0, 2.0, 0.0])?)
}

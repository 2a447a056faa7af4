//! Holds `ports!` and `branch` to the graphs that they stand for, and checks what a slip in them says.

use std::fs;

use onnx_lift::{Port, Session, opset21::*, prelude::*};

use crate::support::{Scratch, assert_close, assert_fails};

const LAYERS: i64 = 2;
const SIZE: i64 = 4;
const WIDTH: usize = 5;

/// A model without weights whose `main_graph` is a function.
struct Function<I, O, const OPSET: i64 = 21>(fn(I) -> O);

macro_rules! models {
    ($($inputs:ident -> $outputs:ident),*) => {$(
        impl<const OPSET: i64> Lifted for Function<$inputs, $outputs, OPSET> {
            const ORIGIN: Origin = Origin::new("", "", &[("ai.onnx", OPSET)]);
            type Inputs<S: Stage> = $inputs<S>;
            type Outputs<S: Stage> = $outputs<S>;

            fn load(_: &Weights) -> Result<Self> {
                unreachable!("the tests make the model themselves")
            }

            fn main_graph(&self, inputs: $inputs) -> $outputs {
                self.0(inputs)
            }
        }
    )*};
}

models!(EveryForm -> Single, Choice -> Cache, Choice -> Single, Negative -> Single, Dotted -> Single, Unnumbered -> Single, Choice -> Forgetful);

ports! {
    /// A struct's attributes are kept.
    #[derive(Debug)]
    pub struct EveryForm {
        /// So are a field's.
        ids: i64 ["batch", "sequence"],
        pixels: f32 ["batch", 3, WIDTH, 2 * SIZE] as "pixels.1",
        scalar: f32 [],
        anything: Seq<f32> [..],
        [0..LAYERS] {
            key: f32 [SIZE, "?"] as "past.{}.key",
            value: f32 [SIZE, "?"] as "past.{}.value",
        }
        [0..WIDTH - 4] { state: i32 [1] }
        r#type: bool [3_000_000_000]
    }

    struct Choice {
        x: f32 [2],
        is_first: bool [],
    }

    struct Single {
        y: f32 [..],
    }

    struct Cache {
        [0..LAYERS] {
            key: f32 [2],
            value: i64 [2],
        }
        last: f32 [2],
    }

    struct Negative {
        negative: f32 [SIZE - 5],
    }

    struct Dotted {
        dotted: f32 [2, ..],
    }

    struct Unnumbered {
        [0..2] {
            unnumbered: f32 [] as "x",
        }
    }
}

/// A signature as the first release wrote them, with a field that is not listed.
#[derive(Default)]
struct Forgetful<S: Stage = Traced> {
    y: S::Of<f32>,
    _more: S::Of<f32>,
}

impl<S: Stage> Signature<S> for Forgetful<S> {
    fn ports(&mut self, ports: &mut Ports<S>) {
        ports.add("y", &mut self.y, [2]);
    }
}

fn start<I, O>(main_graph: fn(I) -> O) -> Result<Session<Function<I, O>>>
where
    Function<I, O>: Lifted,
{
    Function(main_graph).start(Device::Cpu)
}

fn listed<'a>(ports: impl IntoIterator<Item = &'a Port>) -> Vec<String> {
    ports.into_iter().map(|port| format!("{} {}", port.name, port.shape)).collect()
}

fn choice(is_first: bool) -> Choice<Tensors<'static>> {
    Choice { x: Tensor::from(vec![1.0, -2.0]), is_first: Tensor::scalar(is_first) }
}

/// A cache of so many layers, with values that tell its ports apart.
fn cache(x: Value<f32>, layers: u8) -> Cache {
    let key: Vec<_> = (0..layers).map(|layer| x + f32::from(10 * layer)).collect();
    Cache { value: key.iter().map(|&key| cast::<i64>(-key).into()).collect(), key, last: x * x }
}

/// The place of the first line in this file that starts with this text.
fn place_of(start: &str) -> String {
    let index = include_str!("ports.rs").lines().position(|line| line.trim_start().starts_with(start));
    format!("ports.rs:{}:", index.unwrap() + 1)
}

#[test]
fn ports_have_their_names_and_shapes_in_the_order_written() {
    let session = start(|inputs: EveryForm| Single { y: inputs.key[1] + inputs.scalar }).unwrap();
    let expected = [
        "ids [batch, sequence]",
        "pixels.1 [batch, 3, 5, 8]",
        "scalar []",
        "anything [..]",
        "past.0.key [4, ?]",
        "past.0.value [4, ?]",
        "past.1.key [4, ?]",
        "past.1.value [4, ?]",
        "state.0 [1]",
        "type [3000000000]",
    ];
    assert_eq!(listed(session.inputs()), expected);
}

#[test]
fn an_output_that_is_not_pushed_is_left_out() {
    let session = start(|inputs: Choice| cache(inputs.x, 1)).unwrap();
    assert_eq!(listed(session.outputs()), ["key.0 [2]", "value.0 [2]", "last [2]"]);
    let outputs = session.run(choice(true)).unwrap();
    assert_eq!((outputs.key.len(), outputs.last.as_slice().unwrap()), (1, &[1.0, 4.0][..]));
}

#[test]
fn a_slip_names_the_line_of_its_field() {
    assert_fails(start(|_: Choice| Single::default()), &[&place_of("y: f32"), "never set"]);
    assert_fails(start(|inputs: Choice| cache(inputs.x, 3)), &[&place_of("key: f32 [2]"), "holds 3 items"]);
    assert_fails(start(|inputs: Negative| Single { y: inputs.negative }), &[&place_of("negative:"), "a size of -1"]);
    assert_fails(start(|inputs: Dotted| Single { y: inputs.dotted }), &[&place_of("dotted:"), "beside sizes"]);
    assert_fails(start(|inputs: Unnumbered| Single { y: inputs.unnumbered[0] }), &[&place_of("unnumbered:"), "`{}`"]);
}

#[test]
fn a_hand_written_signature_must_list_every_field() {
    assert_fails(start(|inputs: Choice| Forgetful { y: inputs.x, _more: inputs.x }), &["Forgetful", "ports.add"]);
}

fn either_cache(inputs: Choice) -> Cache {
    branch(inputs.is_first, || cache(inputs.x, 2), || cache(-inputs.x, 2))
}

#[test]
fn a_branch_gives_the_ports_of_the_side_that_runs() {
    let session = start(either_cache).unwrap();
    for (is_first, key, value) in [(true, [11.0, 8.0], [-1, 2]), (false, [9.0, 12.0], [1, -2])] {
        let outputs = session.run(choice(is_first)).unwrap();
        assert_eq!(outputs.key[1].as_slice().unwrap(), key);
        assert_eq!(outputs.value[0].as_slice().unwrap(), value);
    }
}

#[test]
fn a_branch_records_what_if_does_at_every_opset() {
    fn exported<const OPSET: i64>(main_graph: fn(Choice) -> Single) -> Vec<u8> {
        let scratch = Scratch::new();
        Function::<_, _, OPSET>(main_graph).export(scratch.path("model.onnx"), &Weights::default()).unwrap();
        fs::read(scratch.path("model.onnx")).unwrap()
    }
    macro_rules! compare {
        ($($module:ident $opset:literal),*) => {$(
            assert_eq!(
                exported::<$opset>(|Choice { x, is_first }| branch(is_first, || Single { y: -x }, || Single { y: x * x })),
                exported::<$opset>(|Choice { x, is_first }| {
                    Single { y: onnx_lift::$module::if_(is_first).then_branch(|| -x).else_branch(|| x * x).outputs() }
                }),
            );
        )*};
    }
    compare!(opset7 7, opset11 11, opset13 13, opset21 21, opset25 25);
}

#[test]
fn branches_must_give_the_same_ports() {
    let uneven = start(|inputs: Choice| branch(inputs.is_first, || cache(inputs.x, 2), || cache(inputs.x, 1)));
    assert_fails(uneven, &[&place_of("let uneven"), "gives `key.1` where the second gives `last`"]);
}

#[test]
fn operators_of_other_domains_need_no_import_and_no_origin() {
    let gelu = start(|inputs: Choice| Single { y: microsoft::gelu(inputs.x) }).unwrap();
    assert_close(gelu.run(choice(true)).unwrap().y.as_slice().unwrap(), &[0.84134, -0.0455]);
    let scaler = start(|inputs: Choice| Single { y: ml3::scaler(inputs.x).offset([1.0]).scale([2.0]).into() }).unwrap();
    assert_eq!(scaler.run(choice(true)).unwrap().y.as_slice().unwrap(), [0.0, -6.0]);
}

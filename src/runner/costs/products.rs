//! The multiply-adds of the operators that have many: matrix products, convolutions, recurrences and attention.

use std::collections::BTreeMap;

use crate::{
    graph::{Constant, Node, Operand},
    infer::{Inference, Size},
};

type Rule = fn(&Shapes) -> Option<Size>;

const RULES: &[(&str, Rule)] = &[
    ("MatMul MatMulInteger QLinearMatMul MatMulIntegerToFloat DynamicQuantizeMatMul MatMulNBits MatMulBnb4", matrices),
    ("Gemm QGemm FusedGemm FusedMatMul", matrices),
    ("Conv ConvInteger FusedConv DeformConv", |shapes| convolution(shapes.output(0)?, shapes.input(1)?)),
    ("QLinearConv", |shapes| convolution(shapes.output(0)?, shapes.input(3)?)),
    ("ConvTranspose", |shapes| convolution(shapes.input(0)?, shapes.input(1)?)),
    ("LSTM GRU RNN DynamicQuantizeLSTM", recurrence),
    ("Attention MultiHeadAttention GroupQueryAttention", attention),
    ("Einsum", einsum),
];

fn rule(node: &Node) -> Option<Rule> {
    let name = node.op.schema()?.name;
    RULES.iter().find(|(names, _)| names.split(' ').any(|own| own == name)).map(|(_, rule)| *rule)
}

pub(super) fn is_product(node: &Node) -> bool {
    rule(node).is_some()
}

/// It is `None` for any other operator.
pub(super) fn multiply_adds(node: &Node, inference: &Inference) -> Option<Size> {
    Some(rule(node)?(&Shapes { node, inference }).unwrap_or(Size::Unknown))
}

/// The numbers in a weight. `MatMulNBits` packs several into each element of its matrix.
pub(super) fn parameters(node: &Node, weight: &Constant) -> u128 {
    let is_packed = node.op.name() == "MatMulNBits"
        && node.inputs.get(1).and_then(|input| input.as_ref()?.constant()) == Some(weight);
    let size = |name: &str| u128::try_from(node.int_attribute(name)?).ok();
    size("K").zip(size("N")).filter(|_| is_packed).map_or(weight.stored.count() as u128, |(k, n)| k * n)
}

struct Shapes<'a> {
    node: &'a Node,
    inference: &'a Inference,
}

impl Shapes<'_> {
    fn input(&self, slot: usize) -> Option<Vec<Size>> {
        self.inference.of_operand(self.node.inputs.get(slot)?.as_ref()?).sizes
    }

    fn output(&self, slot: usize) -> Option<Vec<Size>> {
        self.inference.of_operand(&Operand::Value((*self.node.outputs.get(slot)?)?)).sizes
    }
}

fn from_end(sizes: &[Size], place: usize) -> Option<Size> {
    sizes.iter().rev().nth(place).cloned()
}

fn matrices(shapes: &Shapes) -> Option<Size> {
    let is_transposed = shapes.node.int_attribute("transA") == Some(1);
    Some(&Size::product(&shapes.output(0)?) * &from_end(&shapes.input(0)?, usize::from(is_transposed))?)
}

/// Each element of the side whose channels come first in the kernel meets all the rest of it.
fn convolution(elements: Vec<Size>, kernel: Vec<Size>) -> Option<Size> {
    Some(Size::product(elements.iter().chain(kernel.get(1..)?)))
}

fn recurrence(shapes: &Shapes) -> Option<Size> {
    let weights = &Size::product(&shapes.input(1)?) + &Size::product(&shapes.input(2)?);
    Some(&Size::product(shapes.input(0)?.get(..2)?) * &weights)
}

/// Each element of the result meets each key twice: in the scores, and in the sum of the values.
fn attention(shapes: &Shapes) -> Option<Size> {
    let (query, has_projection) =
        (shapes.input(0)?, shapes.node.op.domain() == "com.microsoft" && shapes.node.op.name() == "Attention");
    let has_cache = shapes.node.outputs.get(1).is_some_and(Option::is_some);
    let keys = if has_cache {
        shapes.output(1)?
    } else {
        shapes.input(1).filter(|_| !has_projection).unwrap_or(query.clone())
    };
    let products = &(&Size::product(&shapes.output(0)?) * &from_end(&keys, 1)?) * &Size::Number(2);
    if !has_projection {
        return Some(products);
    }
    Some(&products + &Size::product(query.iter().chain(shapes.input(1)?.last())))
}

/// With two operands it is one for each choice of all the letters.
fn einsum(shapes: &Shapes) -> Option<Size> {
    let equation = shapes.node.constant_attribute("equation")?.stored.text()?.replace(' ', "");
    let terms: Vec<&str> = equation.split("->").next()?.split(',').collect();
    if terms.len() != 2 || equation.contains('.') {
        return (terms.len() == 1).then_some(Size::Number(0));
    }
    let mut sizes = BTreeMap::new();
    for (slot, term) in terms.iter().enumerate() {
        for (letter, size) in term.chars().zip(shapes.input(slot)?) {
            sizes
                .entry(letter)
                .and_modify(|own: &mut Size| *own = own.broadcast(&size).unwrap_or(Size::Unknown))
                .or_insert(size);
        }
    }
    Some(Size::product(sizes.values()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::sample;

    #[test]
    fn each_kind_of_product_is_counted() {
        let cases = [
            ("x: [n, 3, 4]; y = MatMul(x, w[4, 5])", "60*n"),
            ("x: [4, n]; y = Gemm(x, w[4, 5], transA=1)", "20*n"),
            ("x: [1, 4, 8, 8]; y = Conv(x, w[6, 2, 3, 3], group=2)", "3888"),
            ("x: [1, 4, 8]; y = ConvTranspose(x, w[4, 2, 3], strides=[2])", "192"),
            ("x: [n, 2, 3]; y = LSTM(x, w[1, 20, 3], r[1, 20, 5], hidden_size=5)", "320*n"),
            ("q: [1, 2, n, 4]; k: [1, 2, 7, 4]; y = Attention(q, k, k)", "112*n"),
            ("x: [n, 3]; y = Einsum(x, w[3, 5], equation='ij,jk->ik')", "15*n"),
            ("x: [n]; y = Relu(x)", ""),
        ];
        for (text, expected) in cases {
            let graph = sample::graph(text);
            let found = multiply_adds(&graph.body.nodes[0], &Inference::of(&graph));
            assert_eq!(found.map(|size| size.to_string()).unwrap_or_default(), expected, "{text}");
        }
    }
}

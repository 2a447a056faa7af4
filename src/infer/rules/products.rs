//! Matrix products and recurrent layers.

use std::collections::BTreeMap;

use super::{Table, one};
use crate::infer::{
    Facts, Size,
    query::{Answer, Needed, Query, agree, broadcast},
};

pub(super) const RULES: Table = &[
    ("MatMul MatMulInteger ms.DynamicQuantizeMatMul ms.MatMulInteger16 ms.MatMulIntegerToFloat", |query| {
        one(matmul(query.sizes(0)?, query.sizes(1)?)?)
    }),
    ("QLinearMatMul", |query| one(matmul(query.sizes(0)?, query.sizes(3)?)?)),
    ("ms.FusedMatMul", fused_matmul),
    ("ms.MatMulBnb4 ms.MatMulNBits", |query| {
        one(matmul(query.sizes(0)?, &[query.int("K")?.into(), query.int("N")?.into()])?)
    }),
    ("Gemm ms.FusedGemm", |query| gemm(query, 1, 2)),
    ("ms.QGemm", |query| gemm(query, 3, 6)),
    ("Einsum", einsum),
    ("GRU LSTM RNN ms.DynamicQuantizeLSTM", recurrent),
];

/// A list counts as a row on the left and as a column on the right, and that axis is not in the result.
fn matmul(left: &[Size], right: &[Size]) -> Answer<Vec<Size>> {
    let (left_batch, rows, inner) = match left {
        [] => conflict!("a scalar is not a matrix"),
        [inner] => (&[][..], None, inner),
        [batch @ .., rows, inner] => (batch, Some(rows), inner),
    };
    let (right_batch, other_inner, columns) = match right {
        [] => conflict!("a scalar is not a matrix"),
        [inner] => (&[][..], inner, None),
        [batch @ .., inner, columns] => (batch, inner, Some(columns)),
    };
    agree(inner, other_inner, "the inner sizes")?;
    let mut sizes = broadcast(left_batch, right_batch)?;
    sizes.extend(rows.into_iter().chain(columns).cloned());
    Ok(sizes)
}

/// The sizes of an input, with the last two swapped if the attribute says so.
fn transposed_if(query: &Query, slot: usize, attribute: &str) -> Answer<Vec<Size>> {
    let mut sizes = query.sizes(slot)?.to_vec();
    if let (true, [.., a, b]) = (query.flag(attribute), &mut sizes[..]) {
        std::mem::swap(a, b);
    }
    Ok(sizes)
}

fn fused_matmul(query: &Query) -> Answer<Vec<Facts>> {
    if query.flag("transBatchA") || query.flag("transBatchB") {
        return Ok(vec![Facts::of_rank(query.sizes(0)?.len())]);
    }
    one(matmul(&transposed_if(query, 0, "transA")?, &transposed_if(query, 1, "transB")?)?)
}

/// `right` and `bias` are the slots of those inputs.
fn gemm(query: &Query, right: usize, bias: usize) -> Answer<Vec<Facts>> {
    let is_always_a_matrix = query.node.op.schema().is_some_and(|schema| schema.since < 29);
    let matrix = |slot: usize, attribute: &str| match transposed_if(query, slot, attribute) {
        Err(_) if is_always_a_matrix => Ok(vec![Size::Unknown; 2]),
        // ONNX Runtime takes a list too, and its rules for that are not the standard's.
        sizes => sizes.and_then(|sizes| Some(sizes).filter(|sizes| sizes.len() == 2 || !is_always_a_matrix).needed()),
    };
    let sizes = matmul(&matrix(0, "transA")?, &matrix(right, "transB")?)?;
    if let Ok(bias) = query.sizes(bias) {
        broadcast(&sizes, bias)?;
    }
    one(sizes)
}

fn einsum(query: &Query) -> Answer<Vec<Facts>> {
    let equation =
        query.attribute("equation").and_then(|equation| Some(equation.stored.text()?.replace(' ', ""))).needed()?;
    let (operands, result) = equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    // Each letter has its size and the number of its uses, and the ellipsis has the sizes that it stands for.
    let (mut letters, mut rest): (BTreeMap<char, (Size, usize)>, Vec<Size>) = Default::default();
    for (slot, term) in operands.split(',').enumerate() {
        let (sizes, (before, after)) = (query.sizes(slot)?, term.split_once("...").unwrap_or((term, "")));
        let tail = sizes
            .len()
            .checked_sub(after.len())
            .filter(|tail| *tail == before.len() || *tail > before.len() && term.contains("..."));
        let Some(tail) = tail else { conflict!("input {slot} does not have the axes `{term}`") };
        rest = broadcast(&rest, &sizes[before.len()..tail])?;
        for (letter, size) in before.chars().zip(sizes).chain(after.chars().zip(&sizes[tail..])) {
            let (known, uses) = letters.entry(letter).or_insert((Size::ONE, 0));
            *known = broadcast(std::slice::from_ref(known), std::slice::from_ref(size))?.remove(0);
            *uses += 1;
        }
    }
    let unrepeated = letters.iter().filter(|(_, (_, uses))| *uses == 1).map(|(letter, _)| *letter);
    let result = result.map_or_else(|| format!("...{}", unrepeated.collect::<String>()), String::from);
    let mut sizes = Vec::new();
    for letter in result.replace("...", ".").chars() {
        match letter {
            '.' => sizes.append(&mut rest),
            _ => sizes.push(letters.get(&letter).needed()?.0.clone()),
        }
    }
    one(sizes)
}

fn recurrent(query: &Query) -> Answer<Vec<Facts>> {
    let directions = Size::Number(if query.says("direction", "bidirectional") { 2 } else { 1 });
    let hidden = query.int("hidden_size").map_or(Size::Unknown, Size::from);
    let [first, second] = [0, 1].map(|axis| query.size(0, axis));
    let (all, last) = if query.flag("layout") {
        ([first.clone(), second, directions.clone(), hidden.clone()], [first, directions, hidden])
    } else {
        ([first, directions.clone(), second.clone(), hidden.clone()], [directions, second, hidden])
    };
    Ok(vec![Facts::tensor(all), Facts::tensor(last.clone()), Facts::tensor(last)])
}

#[cfg(test)]
mod tests {
    use crate::infer::testing::assert_infers;

    #[test]
    fn products_contract_their_inner_axes() {
        assert_infers(&[
            ("a: [n, 3]; y = ms.FusedMatMul(a, w[5, 3], transB=1)", "[n, 5]"),
            ("a: [b, n, 3]; w: [3, 5]; y = MatMul(a, w)", "[b, n, 5]"),
            ("a: [2, 3]; v: [3]; y = MatMul(a, v)", "[2]"),
            ("a: [2, 3]; w: [4, 5]; y = MatMul(a, w)", "the inner sizes are 3 and 4, and must be equal"),
            ("a: [n, 3]; w: [5, 3]; y = Gemm(a, w, transB=1)", "[n, 5]"),
            ("q: [b, n, 8]; k: [b, m, 8]; y = Einsum(q, k, equation='...id,...jd->...ij')", "[b, n, m]"),
        ]);
    }
}

//! Reductions, normalisations, losses and classical models: operators that sum over an axis.

use super::{Table, one};
use crate::infer::{
    Facts, Size,
    query::{Answer, Needed, Query, agree, broadcast, resolve_axis},
};

pub(super) const RULES: Table = &[
    ("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare", reduce),
    ("ReduceProd", reduce_product),
    ("ArgMax ArgMin", |query| one(reduced(query, &[query.int("axis")?])?)),
    ("Hardmax LogSoftmax Softmax", softmax),
    ("LayerNormalization RMSNormalization SimplifiedLayerNormalization", layer_normalization),
    ("ms.SkipLayerNormalization ms.SkipSimplifiedLayerNormalization", skip_layer_normalization),
    ("BatchNormalization InstanceNormalization", by_channel),
    ("Det", |query| one(query.sizes(0)?.split_last_chunk::<2>().needed()?.0)),
    ("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", loss),
    ("LinearClassifier SVMClassifier TreeEnsembleClassifier", classifier),
    ("LinearRegressor", |query| one([samples(query), query.int("targets")?.into()])),
    ("SVMRegressor", |query| one([samples(query), Size::ONE])),
    ("TreeEnsemble TreeEnsembleRegressor", |query| one([samples(query), query.int("n_targets")?.into()])),
    ("OneHotEncoder", |query| one([query.sizes(0)?, &[count_of(query, "cats_int64s cats_strings")]].concat())),
];

fn reduce(query: &Query) -> Answer<Vec<Facts>> {
    let rank = query.sizes(0)?.len();
    let Ok(axes) = query.numbers("axes", 1) else {
        // It is known how many axes go, but not which.
        let count = query.elements(1).map(|axes| axes.len());
        return Ok(vec![Facts::of_rank(if query.flag("keepdims") {
            rank
        } else {
            rank.checked_sub(count?).needed()?
        })]);
    };
    match axes.filter(|axes| !axes.is_empty()) {
        Some(axes) => one(reduced(query, &axes)?),
        None if query.flag("noop_with_empty_axes") => one(query.sizes(0)?),
        None => one(reduced(query, &(0..rank as i64).collect::<Vec<_>>())?),
    }
}

fn reduced(query: &Query, axes: &[i64]) -> Answer<Vec<Size>> {
    let sizes = query.sizes(0)?;
    let axes = axes.iter().map(|&axis| resolve_axis(axis, sizes.len())).collect::<Answer<Vec<_>>>()?;
    let mut kept = Vec::new();
    for (axis, size) in sizes.iter().enumerate() {
        if !axes.contains(&axis) {
            kept.push(size.clone());
        } else if query.flag("keepdims") {
            kept.push(Size::ONE);
        }
    }
    Ok(kept)
}

/// Exporters count the elements of some axes so.
fn reduce_product(query: &Query) -> Answer<Vec<Facts>> {
    let product = query.input(0)?.elements.as_ref().map(|elements| vec![Size::product(elements)]);
    Ok(vec![reduce(query)?.remove(0).with_elements(product)])
}

fn softmax(query: &Query) -> Answer<Vec<Facts>> {
    let sizes = query.sizes(0)?;
    // Before opset 11, the default axis may be the one after the last.
    if query.node.attribute("axis").is_some() && query.int("axis")? != sizes.len() as i64 {
        query.axis(sizes.len())?;
    }
    one(sizes)
}

fn layer_normalization(query: &Query) -> Answer<Vec<Facts>> {
    let sizes = query.sizes(0)?;
    let mut statistics = sizes.to_vec();
    statistics[query.axis(sizes.len())?..].fill(Size::ONE);
    // ONNX Runtime also takes the scale for several axes as one list.
    if let (-1, Ok(scale)) = (query.int("axis")?, query.sizes(1)) {
        broadcast(sizes, scale)?;
    }
    Ok(vec![Facts::tensor(sizes), Facts::tensor(statistics.clone()), Facts::tensor(statistics)])
}

/// The last output is the sum before it is normalised.
fn skip_layer_normalization(query: &Query) -> Answer<Vec<Facts>> {
    let sum = Facts::tensor(query.sizes(0)?);
    agree(&query.size(0, -1), &query.size(2, -1), "the sizes of the last axis and of the scale")?;
    Ok(vec![sum.clone(), Facts::default(), Facts::default(), sum])
}

fn by_channel(query: &Query) -> Answer<Vec<Facts>> {
    let statistics = Facts { sizes: query.input(1)?.sizes.clone(), ..Facts::default() };
    if let ([_, channels, ..], Ok([scales])) = (query.sizes(0)?, query.sizes(1)) {
        agree(channels, scales, "the channels and the scales")?;
    }
    Ok(vec![Facts::tensor(query.sizes(0)?), statistics.clone(), statistics])
}

fn loss(query: &Query) -> Answer<Vec<Facts>> {
    let losses = if query.says("reduction", "none") { query.sizes(1)? } else { &[] };
    Ok(vec![Facts::tensor(losses), Facts::tensor(query.sizes(0)?)])
}

/// A classical model takes a list as one sample.
fn samples(query: &Query) -> Size {
    match query.sizes(0) {
        Ok([_]) => Size::ONE,
        Ok([samples, _]) => samples.clone(),
        _ => Size::Unknown,
    }
}

/// The length of the first of these lists that is set.
fn count_of(query: &Query, attributes: &str) -> Size {
    let lengths = attributes.split(' ').filter_map(|name| Some(query.attribute(name)?.stored.count()));
    lengths.max().map_or(Size::Unknown, Size::from)
}

/// Only an ensemble of trees has one score for each class, whatever its other attributes.
fn classifier(query: &Query) -> Answer<Vec<Facts>> {
    let is_trees = query.node.op.name() == "TreeEnsembleClassifier";
    let scores = if is_trees { count_of(query, "classlabels_int64s classlabels_strings") } else { Size::Unknown };
    Ok(vec![Facts::tensor([samples(query)]), Facts::tensor([samples(query), scores])])
}

#[cfg(test)]
mod tests {
    use crate::infer::testing::assert_infers;

    #[test]
    fn reductions_drop_or_keep_their_axes() {
        assert_infers(&[
            ("x: [a, b, c]; y = ReduceMean(x, [-1])", "[a, b, 1]"),
            ("x: [a, b, c]; y = ReduceSum(x, [0, 2], keepdims=0)", "[b]"),
            ("x: [a, b]; axes: i64[1]; y = ReduceMax(x, axes, keepdims=0)", "[?]"),
            ("x: [a, b]; s = Shape(x); t = ReduceProd(s); y = ConstantOfShape(t)", "[a*b]"),
            ("x: [a, b]; y = Softmax(x, axis=5)", "there is no axis 5 among 2"),
        ]);
    }
}

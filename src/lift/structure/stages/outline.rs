//! Finds where the resolution of a convolutional model changes, and which of its nodes lie between those places.

use std::ops::Range;

use crate::{
    ValueType,
    graph::Node,
    infer::Size,
    lift::tree::{Step, Tree},
};

/// More layers on a skip are a branch of the model, and not what fits the skip to the way back.
const MOST_LATERALS: usize = 2;

/// The nodes of a main graph that carry data, in an order in which they can run. They go by their positions.
pub(super) struct Flow<'g> {
    pub nodes: Vec<&'g Node>,
    pub has_weights: Vec<bool>,
    /// Whether the result of each node has no spatial extent left.
    pub is_collapsed: Vec<bool>,
    pub producers: Vec<Vec<usize>>,
    pub readers: Vec<Vec<usize>>,
}

/// A stem, a stage or what follows them.
pub(super) struct Division {
    pub name: String,
    /// The runs of nodes between the places where a single value is alive.
    pub segments: Vec<Vec<usize>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Change {
    Shrinks,
    Grows,
}

impl<'g> Flow<'g> {
    /// It is `None` if some step is a module.
    pub fn of(tree: &Tree<'g>, steps: &[Step<'g>]) -> Option<Self> {
        let (nodes, has_weights, is_collapsed, producers, readers) = Default::default();
        let mut flow = Self { nodes, has_weights, is_collapsed, producers, readers };
        let mut positions: Vec<Option<usize>> = Vec::new();
        for (step, needs) in steps.iter().zip(tree.needs(steps)) {
            let operation = step.operation()?;
            let output = operation.interface.outputs.first()?.0;
            let element = tree.graph.values[output].kind.as_ref().and_then(ValueType::tensor_element);
            // Sizes and masks run beside the data, and would hide every narrow place.
            if !element.is_some_and(|element| element.is_float() || element.bits() == 8) {
                positions.push(None);
                continue;
            }
            let (position, sizes) = (flow.nodes.len(), tree.shapes.values[output].sizes.as_ref());
            positions.push(Some(position));
            let producers: Vec<usize> = needs.into_iter().filter_map(|step| positions[step]).collect();
            for &producer in &producers {
                flow.readers[producer].push(position);
            }
            flow.nodes.push(operation.node);
            flow.has_weights.push(operation.contents.weights > 0);
            flow.is_collapsed.push(sizes.is_some_and(|sizes| sizes.iter().skip(2).all(|size| *size == Size::ONE)));
            flow.producers.push(producers);
            flow.readers.push(Vec::new());
        }
        Some(flow)
    }

    fn change(&self, position: usize) -> Option<Change> {
        let node = self.nodes[position];
        let strides = node.constant_attribute("strides").and_then(|strides| strides.stored.as_ints());
        let is_strided = strides.is_some_and(|strides| strides.iter().any(|&stride| stride > 1));
        match node.op.name() {
            // What resizes the input only prepares it.
            _ if self.producers[position].is_empty() && !self.has_weights[position] => None,
            "Resize" | "Upsample" | "DepthToSpace" => Some(Change::Grows),
            "ConvTranspose" | "MaxUnpool" => is_strided.then_some(Change::Grows),
            "SpaceToDepth" => Some(Change::Shrinks),
            _ => is_strided.then_some(Change::Shrinks),
        }
    }

    /// Cuts some of the nodes wherever just one of their values is needed by the rest of them.
    fn segments(&self, members: &[usize]) -> Vec<Vec<usize>> {
        let (mut segments, mut segment, mut furthest_read) = (Vec::new(), Vec::new(), 0);
        for &member in members {
            segment.push(member);
            if furthest_read <= member {
                segments.push(std::mem::take(&mut segment));
            }
            let readers = self.readers[member].iter().filter(|reader| members.binary_search(reader).is_ok());
            furthest_read = readers.fold(furthest_read, |furthest, &reader| furthest.max(reader));
        }
        segments
    }

    /// The nodes that lead to the first change in the other direction, or all if there is none.
    fn trunk_before(&self, turns: &[usize]) -> Vec<bool> {
        /// A pyramid has a few levels. The bound keeps the pass linear.
        const MOST_TRIED: usize = 16;
        let count = |is_ancestor: &Vec<bool>| is_ancestor.iter().filter(|is| **is).count();
        let trunks = turns.iter().take(MOST_TRIED).map(|&turn| self.ancestors(turn));
        let Some(mut is_trunk) = trunks.min_by_key(count) else { return vec![true; self.nodes.len()] };

        // Where each skip passes some layers before it is joined, as in a feature pyramid, the deepest level does too.
        let is_layer = |node: usize| self.nodes[node].op.is("Conv") && !self.is_collapsed[node];
        let leaves =
            |node: usize| !is_trunk[node] && is_layer(node) && self.producers[node].iter().any(|&it| is_trunk[it]);
        let skip = (0..self.nodes.len()).filter(|&node| leaves(node)).min_by_key(|&node| self.producers[node][0]);
        let way = std::iter::successors(skip, |&node| self.readers[node].first().copied());
        let before_join = way.take_while(|&node| !self.producers[node].iter().any(|it| turns.contains(it)));
        let laterals = before_join.filter(|&node| is_layer(node)).count();
        let layers: Vec<usize> = (0..self.nodes.len()).filter(|&node| is_trunk[node] && is_layer(node)).collect();
        if (1..=MOST_LATERALS).contains(&laterals) && laterals < layers.len() {
            is_trunk = self.ancestors(layers[layers.len() - laterals]);
        }
        is_trunk
    }

    fn ancestors(&self, position: usize) -> Vec<bool> {
        let mut is_ancestor = vec![false; self.nodes.len()];
        for &producer in &self.producers[position] {
            is_ancestor[producer] = true;
        }
        for node in (0..position).rev() {
            for &producer in &self.producers[node] {
                is_ancestor[producer] |= is_ancestor[node];
            }
        }
        is_ancestor
    }
}

/// The divisions of a model whose resolution changes at least twice in one direction.
pub(super) fn divisions(flow: &Flow) -> Option<Vec<Division>> {
    let all: Vec<usize> = (0..flow.nodes.len()).collect();
    let direction = all.iter().find_map(|&node| flow.change(node))?;
    let turns: Vec<usize> =
        all.iter().copied().filter(|&node| flow.change(node).is_some_and(|it| it != direction)).collect();
    let is_in_stages = flow.trunk_before(&turns);
    let (trunk, rest): (Vec<usize>, Vec<usize>) = all.iter().partition(|&&node| is_in_stages[node]);

    let mut segments = flow.segments(&trunk);
    let ends_flat = |segment: &Vec<usize>| segment.last().is_some_and(|&last| flow.is_collapsed[last]);
    let first_change = segments.iter().position(|segment| segment.iter().any(|&node| flow.change(node).is_some()))?;
    let flat = segments[first_change..].iter().position(ends_flat).filter(|_| turns.is_empty());
    let mut head = segments.split_off(flat.map_or(segments.len(), |offset| first_change + offset));
    let mut divisions = Vec::new();
    for (number, range) in stages(flow, &segments).into_iter().enumerate() {
        let name = if number == 0 { "stem".into() } else { format!("stage_{number}") };
        divisions.push(Division { name, segments: segments[range].to_vec() });
    }
    if divisions.len() < 3 {
        return None;
    }
    if let (Some(&first), Some(&last)) = (turns.first(), turns.last()) {
        // The way back ends where the last skip has joined it or, without skips, after its last change.
        let narrow: Vec<usize> =
            flow.segments(&all).into_iter().filter_map(|segment| segment.last().copied()).collect();
        let from = if narrow.contains(&first) { last } else { first };
        let end = narrow.into_iter().find(|&node| node >= from).unwrap_or(usize::MAX);
        let (back, after): (Vec<usize>, Vec<usize>) = rest.into_iter().partition(|&node| node <= end);
        let name = if direction == Change::Shrinks { "upsampling" } else { "downsampling" };
        divisions.push(Division { name: name.into(), segments: back.into_iter().map(|node| vec![node]).collect() });
        head = flow.segments(&after);
    }
    divisions.push(Division { name: "head".into(), segments: head });
    Some(divisions)
}

/// The segments of the stem and of each stage.
fn stages(flow: &Flow, segments: &[Vec<usize>]) -> Vec<Range<usize>> {
    let has_weights = |segment: &Vec<usize>| segment.iter().any(|&node| flow.has_weights[node]);
    let (mut ranges, mut start, mut holds_weights) = (Vec::new(), 0, false);
    for (position, segment) in segments.iter().enumerate() {
        if holds_weights && segment.iter().any(|&node| flow.change(node).is_some()) {
            // A pooling ends a stage, and a strided layer begins one.
            let end = if has_weights(segment) { position } else { position + 1 };
            ranges.push(start..end);
            (start, holds_weights) = (end, false);
        }
        holds_weights |= has_weights(segment);
    }
    match ranges.last_mut() {
        Some(last) if !holds_weights => last.end = segments.len(),
        _ => ranges.push(start..segments.len()),
    }
    ranges
}

//! Simplifies the condition of an `If`, and replaces one that is decided by the nodes of the branch that it takes.

use super::{
    nodes::{input, recast},
    simplify::{Rewrite, Sweep, Table},
    terms::{self, Term},
};
use crate::{
    graph::{Attribute, Node, Operand},
    infer::Facts,
};

pub(super) const RULES: Table = &[("If", with_scalar_condition)];

/// PyTorch's `squeeze` compares a list of one size with 1, where the size itself will do.
fn with_scalar_condition(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let condition = input(node, 0).filter(|condition| sweep.editor.rank(condition) == Some(1))?;
    let comparison = sweep.made_by(&condition, "Equal")?.clone();
    let scope = sweep.editor.scope_of(&comparison);
    let mut sizes = Vec::new();
    for list in comparison.inputs.iter().flatten() {
        let [size] = <[Term; 1]>::try_from(terms::of(sweep.editor, list)?).ok()?;
        sizes.push(terms::scalar(sweep.editor, size, scope)?);
    }
    let scalar = sweep.editor.new_node(comparison.op, sizes, sweep.editor.graph.type_of(&condition), scope);
    node.inputs[0] = Some(sweep.add_new(scalar)?);
    Some(Rewrite::Changed)
}

/// Gives the node back unless it has been replaced.
pub(super) fn inline_if_decided(sweep: &mut Sweep, mut node: Node) -> Option<Node> {
    let (Some(taken), Some(identity)) = (taken_branch(sweep, &node), sweep.editor.operator("Identity")) else {
        return Some(node);
    };
    let Attribute::Graph(branch) = node.attributes.swap_remove(taken).1 else { return None };
    branch.nodes.into_iter().for_each(|inner| sweep.add(inner));
    recast(&mut node, identity, Vec::new());
    for (output, result) in node.outputs.iter().zip(branch.results).filter(|(output, _)| output.is_some()) {
        sweep.add(Node { inputs: vec![Some(result)], outputs: vec![*output], ..node.clone() });
    }
    None
}

/// The position among the attributes of the only branch that can run.
fn taken_branch(sweep: &Sweep, node: &Node) -> Option<usize> {
    let condition = node.op.is("If").then(|| input(node, 0))??;
    let [condition] = &Facts::of_constant(condition.constant()?).elements?[..] else { return None };
    let name = if condition.number()? == 0 { "else_branch" } else { "then_branch" };
    let gives_tensors =
        node.outputs.iter().flatten().all(|&value| sweep.editor.element(&Operand::Value(value)).is_some());
    node.attributes
        .iter()
        .position(|(own, _)| own == name)
        .filter(|_| gives_tensors && !sweep.editor.has_narrow_result(node))
}

#[cfg(test)]
mod tests {
    use crate::tidy::testing::assert_tidies;

    #[test]
    fn only_a_size_that_comes_from_no_input_decides_a_branch() {
        let choice = "c = Equal(n, 4); y = If(c, then_branch={a = Neg(x)}, else_branch={b = Abs(x)})";
        assert_tidies(
            "x: [4]",
            &[
                (&format!("s = Shape(w[4]); n = Gather(s, 0); {choice}"), "y = Neg(x)"),
                (&format!("s = Shape(x); n = Gather(s, 0); {choice}"), ""),
                (
                    &format!("s = Shape(x); n = Gather(s, [0]); {choice}"),
                    &format!("s = Shape(x); n = Gather(s, 0); {choice}"),
                ),
            ],
        );
    }
}

//! Shows a tree as text: the first instance of each class, with callees before their callers.

use super::{Step, Tree};
use crate::lift::dump::{class, indented, list, value};

pub(in crate::lift) fn tree(tree: &Tree) -> String {
    let mut text = String::new();
    for (id, instances) in tree.classes.iter_enumerated() {
        let unit = tree.first(id);
        let path = if unit.path.is_empty() { String::new() } else { format!(" {}", unit.path.join("/")) };
        text += &format!("{} x{} {:?}{path}\n", class(id), instances.len(), unit.reason);
        text += &steps(tree, &unit.steps);
    }
    text
}

fn steps(tree: &Tree, all: &[Step]) -> String {
    let mut text = String::new();
    for step in all {
        let action = match step {
            Step::Op(operation) => operation.node.op.name().into(),
            Step::Call(unit) => class(tree.units[*unit].class),
            Step::Loop(repeat) => {
                format!("{:?} loop of {} {}", repeat.form, repeat.items.len(), class(tree.units[repeat.items[0]].class))
            }
        };
        let interface = tree.interface_of(step);
        let (outputs, inputs) = (list(&interface.output_values(), value), list(&interface.input_values(), value));
        text += &format!("{outputs} = {action}({inputs})\n");
        if let Step::Op(operation) = step {
            for subgraph in &operation.subgraphs {
                text += &indented(&format!("subgraph\n{}", steps(tree, &subgraph.steps)));
            }
        }
    }
    indented(&text)
}

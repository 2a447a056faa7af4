//! Spells `Inputs` and `Outputs`, as one call of `ports!`.

use super::{literal, types};
use crate::{
    Dim, Port,
    graph::{Operand, ValueId},
    lift::{
        blueprint::Blueprint,
        ports::{PortField, Side},
        program::{Expr, Item, Line, code, name},
        sizes::Sizes,
    },
};

pub(super) fn item(blueprint: &Blueprint) -> Item {
    let graph = blueprint.tree.graph;
    let (sizes, mut structs) = (&blueprint.sizes, Vec::new());
    if !graph.inputs.is_empty() {
        let values: Vec<_> = graph.body.params.iter().copied().map(Some).collect();
        structs
            .push(Line::Block(code("pub struct Inputs"), side(sizes, &blueprint.ports.inputs, &graph.inputs, &values)));
        structs.push(Line::Blank);
    }
    let values: Vec<_> = graph.body.results.iter().map(Operand::value).collect();
    structs
        .push(Line::Block(code("pub struct Outputs"), side(sizes, &blueprint.ports.outputs, &graph.outputs, &values)));
    Item::Macro(Line::Block(code("ports!"), structs))
}

fn side(sizes: &Sizes, side: &Side, ports: &[Port], values: &[Option<ValueId>]) -> Vec<Line> {
    let mut lines = Vec::new();
    for row in &side.rows {
        let first = &side.fields[row.start];
        let entries = side.fields[row.clone()]
            .iter()
            .map(|field| entry(sizes, field, &ports[field.members[0]], values[field.members[0]]));
        if first.template.is_some() {
            let numbers = Expr::Array(vec![literal::size(sizes.of_family(first.members.len())).after("0..")]);
            lines.push(Line::Block(numbers, entries.collect()));
        } else {
            lines.extend(entries);
        }
    }
    lines
}

fn entry(sizes: &Sizes, field: &PortField, port: &Port, value: Option<ValueId>) -> Line {
    let size = |(axis, dim): (usize, &Dim)| match dim {
        Dim::Fixed(size) => literal::size(sizes.of_port(value, axis, *size)),
        Dim::Named(name) => Expr::Text(name.clone()),
        Dim::Unknown => Expr::Text("?".into()),
    };
    let shape = port.shape.dims().map_or(code("[..]"), |dims| Expr::Array(dims.iter().enumerate().map(size).collect()));
    let mut parts = vec![name(&field.name), code(format!(": {} ", types::kind(port.kind.as_ref()))), shape];
    let in_model = field.template.as_ref().unwrap_or(&port.name);
    if *in_model != field.name {
        parts.extend([code(" as "), Expr::Text(in_model.clone())]);
    }
    Line::Entry(Expr::Row(parts))
}

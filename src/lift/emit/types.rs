//! Spells types and declared shapes.

use crate::{
    Dim, ElementType, Shape, ValueType,
    lift::{
        function::{LONGEST_TUPLE, Type},
        module::{Cell, Parameter},
        program::{Expr, code},
    },
};

/// What stands inside `Value<..>`.
pub(super) fn kind(kind: Option<&ValueType>) -> String {
    kind.map_or("Untyped".into(), ValueType::rust_name)
}

pub(super) fn spell(spelled: &Type) -> String {
    match spelled {
        Type::Value(inner) => format!("Value<{}>", kind(inner.as_ref())),
        Type::Flag => "bool".into(),
        Type::Array(item, length) => format!("[{}; {length}]", spell(item)),
        Type::Tuple(items) => format!("({})", items.iter().map(spell).collect::<Vec<_>>().join(", ")),
    }
}

pub(super) fn of_parameter(parameter: &Parameter) -> String {
    let Cell::Elements(constant) = &parameter.column[0] else { return "i64".into() };
    let stored = &constant.stored;
    let element = if stored.element == ElementType::String { "&'static str" } else { stored.element.rust_name() };
    if stored.shape.is_empty() { element.into() } else { format!("[{element}; {}]", stored.count()) }
}

/// The expression for a declared shape. Only a tuple can mix numbers and names.
pub(super) fn shape(shape: &Shape) -> Expr {
    let Some(dims) = shape.dims() else { return code("Shape::ANY") };
    let mut sizes = Vec::new();
    for dim in dims {
        sizes.push(match dim {
            Dim::Fixed(size) => code(size),
            Dim::Named(name) => Expr::Text(name.clone()),
            Dim::Unknown => Expr::Text("?".into()),
        });
    }
    let fixed = dims.iter().filter(|dim| matches!(dim, Dim::Fixed(_))).count();
    if !dims.is_empty() && (fixed == 0 || fixed == dims.len()) {
        Expr::Array(sizes)
    } else if dims.len() <= LONGEST_TUPLE {
        Expr::Tuple(sizes)
    } else {
        Expr::Array(sizes.into_iter().map(|size| code("Dim::from").call(vec![size])).collect())
    }
}

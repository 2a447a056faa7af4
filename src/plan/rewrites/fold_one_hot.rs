//! `fold-one-hot`: a product with one-hot rows, as JAX and TensorFlow write an embedding, becomes a lookup.

use super::{Context, Kind, Rewrite, Rule, Site, fixed_floats};
use crate::{
    ElementType::{F32, I32, I64},
    Result,
    graph::Role,
    numbers,
    plan::builder::{Builder, WeightForm, bytes_of, int, ints},
};

pub(super) static REWRITE: Rewrite =
    Rewrite::plain("fold-one-hot", Kind::Fold, &[Rule::new("MatMul(Cast(Equal(x, classes)), w)", fits, replace)]);

/// The classes must count from 0 along the last axis, and `x` must have one element there.
fn fits(site: &Site, context: &Context) -> bool {
    let check = || {
        let (table, sizes) = (fixed_floats(site.found.operand("w")?)?, context.sizes(site.found.operand("x")?)?);
        let classes =
            &site.found.operand("classes")?.constant().filter(|own| !matches!(own.role, Role::Input(_)))?.stored;
        let (&[rows, _], bytes) = (&table.shape[..], classes.bytes().ok()?) else { return None };
        let is_row =
            [I32, I64].contains(&classes.element) && classes.count() == rows && classes.shape.last() == Some(&rows);
        let counts = || numbers::reals(classes.element, &bytes, rows).eq((0..rows).map(|row| row as f64));
        Some(is_row && classes.shape.len() <= sizes.len() && sizes.last() == Some(&Some(1)) && counts())
    };
    check() == Some(true)
}

/// A number that is no class gives zeros, so the table gets a last row of those, which the index -1 reaches too.
fn replace<'g>(builder: &mut Builder<'_, 'g>, site: &Site<'g>) -> Result<()> {
    let Some(table) = fixed_floats(site.operand("w")?) else { return Ok(()) };
    let (rows, width) = (table.shape[0], table.shape[1]);
    let with_zeros = move |own: &[Vec<f32>]| bytes_of(own[0].iter().copied().chain(vec![0.0; width]));
    let table = builder.weight(WeightForm::after(table, "table", F32, [rows + 1, width]), (), &[table], with_zeros)?;
    let indices = builder.call_with("Cast", &[site.operand("x")?], [("to", int(I64.id().into()))])?;
    let indices = builder.call_with("Squeeze", &[&indices], [("axes", ints(&[-1]))])?;
    let indices = builder.call("Clip", &[&indices, &int(-1), &int(rows as i64)])?;
    builder.call("Gather", &[&table, &indices])?;
    builder.stands_for(site.root());
    Ok(())
}

#[cfg(all(test, feature = "runtime"))]
mod tests {
    use super::super::testing::*;

    #[test]
    fn it_gives_the_same_bits_also_for_numbers_that_are_no_class() {
        for_each_case(|case| {
            let nodes = "x: [b, n, 1]; s = Mul(x, 7.0); i = Cast(s, to=7); e = Equal(i, [0, 1, 2, 3]); c = Cast(e, to=1); y = MatMul(c, w[4, 5])";
            let shape = [case.size(0..3), case.size(0..30), 1];
            assert_eq!(case.rewritten(nodes, "fold-one-hot (model)", "Gather").error(&shape), 0.0);
        });
    }
}

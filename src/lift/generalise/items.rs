//! Words a constant that differs among the items of a numbered list by the item's number.

use super::{
    members::{Members, Phase},
    purposes::Purpose,
};
use crate::lift::{
    function::Arithmetic::{Add, Mul, Sub},
    module::{Cell, Exception, Term},
};

/// One argument of the items, with a row for each instance of the module that holds the list.
pub(super) struct Table<'a> {
    pub rows: Vec<Vec<Cell>>,
    pub purpose: Purpose,
    /// The number of the first item, and that after the last.
    pub start: i64,
    pub end: &'a Term,
}

/// Whether two cells hold the same, whatever the source calls it.
fn is_same(a: &Cell, b: &Cell) -> bool {
    a == b || a.number().is_some() && a.number() == b.number()
}

pub(super) fn term(members: &mut Members, table: Table) -> Term {
    let Table { rows, purpose, start, end } = &table;
    let mut column = |cell: &dyn Fn(&[Cell]) -> Cell, purpose: &Purpose| {
        members.term(rows.iter().map(|row| cell(row)).collect(), Phase::Load, purpose.clone())
    };
    let is_uniform_without = |row: &[Cell], skipped: usize| {
        let mut others = row.iter().enumerate().filter(|(position, _)| *position != skipped).map(|(_, cell)| cell);
        let first = others.next();
        others.all(|cell| first.is_some_and(|first| is_same(first, cell)))
    };
    if rows.iter().all(|row| is_uniform_without(row, usize::MAX)) {
        return column(&|row| row[row.len() - 1].clone(), purpose);
    }
    let shortest = rows.iter().map(Vec::len).min().unwrap_or(0);
    let first_change = rows.iter().find_map(|row| row.iter().position(|cell| !is_same(cell, &row[0]))).unwrap_or(0);
    // `None` stands for the last item, wherever that is.
    for place in [Some(0), None, Some(first_change).filter(|&position| position < shortest)] {
        let position = |row: &[Cell]| place.unwrap_or(row.len() - 1);
        if rows.iter().all(|row| is_uniform_without(row, position(row))) {
            let number =
                place.map_or_else(|| Term::clone(end).with(Sub, 1.into()), |place| (start + place as i64).into());
            let special = column(&|row| row[position(row)].clone(), purpose);
            let usual = column(&|row| row[usize::from(position(row) == 0)].clone(), purpose);
            return Term::Except(Box::new(Exception { number, special, usual }));
        }
    }
    let rise = |row: &[Cell]| row[1].number()?.checked_sub(row[0].number()?);
    if rows.iter().all(|row| rise(row).is_some() && row.windows(2).all(|pair| rise(pair) == rise(row))) {
        let first = column(&|row| row[0].clone(), purpose);
        let rise = column(&|row| Cell::Int(rise(row).unwrap_or(0)), &Purpose::plain("growth"));
        return first.with(Add, rise.with(Mul, Term::Number.with(Sub, (*start).into())));
    }
    // Lists of one class may follow different rules. Then each item but the last is an exception.
    let longest = rows.iter().map(Vec::len).max().unwrap_or(0);
    let mut at = |position: usize| column(&|row| row[position.min(row.len() - 1)].clone(), purpose);
    let mut term = at(longest - 1);
    for position in (0..longest - 1).rev() {
        let special = at(position);
        if special != term {
            term = Term::Except(Box::new(Exception { number: (start + position as i64).into(), special, usual: term }));
        }
    }
    term
}

//! Finds the inputs that a list of layers takes by turns, as local and global attention take their masks.

use crate::{
    graph::ValueId,
    lift::tree::{Tree, Turn, UnitId},
};

/// Models repeat their kinds of layer after six at most.
const LONGEST_PERIOD: usize = 8;

/// Inputs that all change at the same layers.
pub(super) struct Turns {
    turn: Turn,
    /// For each input that changes: its place among the inputs, its value in that turn, and its value otherwise.
    inputs: Vec<(usize, ValueId, ValueId)>,
}

impl Turns {
    /// The pattern of the first calls, if it comes round twice.
    pub fn of(tree: &Tree, calls: &[Option<UnitId>]) -> Option<Self> {
        let class = tree.units[(*calls.first()?)?].class;
        let is_item = |unit: &UnitId| tree.units[*unit].class == class && tree.number(*unit).is_some();
        let items: Vec<UnitId> = calls.iter().take(2 * LONGEST_PERIOD).map_while(|call| call.filter(is_item)).collect();
        let interface = |item: &UnitId| &tree.units[*item].interface;
        let is_made_inside = |value: ValueId| items.iter().any(|item| interface(item).output_values().contains(&value));
        let mut found: Option<Self> = None;
        for place in 0..interface(items.first()?).inputs.len() {
            let values: Vec<ValueId> = items.iter().map(|item| interface(item).inputs[place].0).collect();
            let Some(turn) = pattern(&values) else { continue };
            let (special, usual) = (values[turn.place], values[turn.usual_item()]);
            // Layers that swap two values read the same ones as others that do not, and would pass for those.
            let later = if turn.place == 0 { usual } else { special };
            let is_new = !interface(&items[0]).input_values().contains(&later);
            let turns = found.get_or_insert(Self { turn, inputs: Vec::new() });
            if turns.turn != turn || !is_new || is_made_inside(special) || is_made_inside(usual) {
                return None;
            }
            turns.inputs.push((place, special, usual));
        }
        found
    }

    pub fn period(&self) -> usize {
        self.turn.period
    }

    /// The turn of an input, if the item at this index reads for it what the pattern says.
    pub fn explains(&self, input: usize, index: usize, value: ValueId) -> Option<Turn> {
        let &(_, special, usual) = self.inputs.iter().find(|(place, ..)| *place == input)?;
        let expected = if self.turn.holds(index) { special } else { usual };
        (value == expected).then_some(self.turn)
    }

    pub fn changes(&self, input: usize) -> bool {
        self.inputs.iter().any(|(place, ..)| *place == input)
    }
}

/// The turn at which the values are one thing, if at all others they are one other thing.
fn pattern<T: PartialEq>(values: &[T]) -> Option<Turn> {
    let turns = (2..=LONGEST_PERIOD).flat_map(|period| (0..period).map(move |place| Turn { period, place }));
    turns.filter(|turn| turn.place + turn.period < values.len()).find(|turn| {
        let (special, usual) = (&values[turn.place], &values[turn.usual_item()]);
        let expected = |index: usize| if turn.holds(index) { special } else { usual };
        special != usual && values.iter().enumerate().all(|(index, value)| value == expected(index))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_must_come_round_twice() {
        let found = |text: &str| pattern(text.as_bytes()).map(|turn| (turn.period, turn.place));
        assert_eq!(["abab", "abbabba", "aabaab"].map(found), [Some((2, 0)), Some((3, 0)), Some((3, 2))]);
        assert_eq!(["aaaa", "aaba", "abcabc", "ababb"].map(found), [None; 4]);
    }
}

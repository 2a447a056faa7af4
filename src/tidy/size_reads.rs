//! Spells each size and each list of sizes anew where it is used, in the one form that sources print as `dim` and `dims`.
//!
//! A size is `Gather(Shape(tensor), axis)`, and a list is a `Concat` of literals and of the `Unsqueeze` of each size. A
//! module reads each size once, from a tensor that it has anyway, so that modules need not pass sizes to one another.

mod holdings;
mod places;

use std::mem;

use rustc_hash::FxHashMap;

use self::places::{Place, Survey};
use super::{
    editor::Editor,
    nodes::{number, numbers, output, set_int, set_list},
    scopes::{ROOT, ScopeId},
    terms::{self, Recipe, Term},
};
use crate::{
    ElementType, ValueType,
    graph::{Body, Node, Op, Operand},
    infer::Size,
};

pub(super) fn rebuild(editor: &mut Editor, body: &mut Body) {
    let is_rebuilt = |operand: &Operand| terms::to_rebuild(editor, operand).is_some();
    if !body.nodes.iter().flat_map(|node| node.inputs.iter().flatten()).chain(&body.results).any(is_rebuilt) {
        return;
    }
    body.nodes.retain(|node| !node.outputs.iter().flatten().all(|&value| is_rebuilt(&Operand::Value(value))));
    let mut builder = Builder {
        survey: Survey::of(editor, body),
        editor,
        sizes: FxHashMap::default(),
        calls: FxHashMap::default(),
        nodes: Vec::new(),
        position: 0,
        first_input: None,
    };
    for (position, mut node) in mem::take(&mut body.nodes).into_iter().enumerate() {
        let scope = builder.editor.scope_of(&node);
        (builder.position, builder.first_input) = (position, node.inputs.first().cloned().flatten());
        node.inputs.iter_mut().flatten().for_each(|input| builder.operand(input, scope));
        builder.nodes.push(node);
    }
    (builder.position, builder.first_input) = (usize::MAX, None);
    for result in &mut body.results {
        let scope = result.value().map_or(ROOT, |value| builder.editor.notes[value].scope);
        builder.operand(result, scope);
    }
    body.nodes = builder.nodes;
}

struct Builder<'e> {
    editor: &'e mut Editor,
    survey: Survey,
    /// The sizes that each module has read or computed.
    sizes: FxHashMap<(ScopeId, Size), Operand>,
    /// The result of each call that a module has made.
    calls: FxHashMap<(ScopeId, Call), Operand>,
    nodes: Vec<Node>,
    /// The position of the node whose operands are being built, and its first input.
    position: usize,
    first_input: Option<Operand>,
}

/// The name of an operator, and its inputs.
type Call = (&'static str, Vec<Operand>);

impl Builder<'_> {
    fn place(&self) -> Place<'_> {
        Place {
            editor: self.editor,
            survey: &self.survey,
            position: self.position,
            first_input: self.first_input.as_ref(),
        }
    }

    fn operand(&mut self, operand: &mut Operand, scope: ScopeId) {
        let Some(terms) = terms::to_rebuild(self.editor, operand).cloned() else { return };
        let built = match &terms[..] {
            [only] if self.editor.rank(operand) == Some(0) => self.size(only, self.place().home(only, scope)),
            _ => self.list(&terms, scope),
        };
        match built {
            Some(built) => *operand = built,
            None => self.editor.fault = Some("a dimension cannot be computed at this opset".into()),
        }
    }

    fn list(&mut self, terms: &[Term], scope: ScopeId) -> Option<Operand> {
        if let Some(tensor) = self.place().tensor_of_shape(terms, scope) {
            return self.once(scope, ("Shape", vec![tensor.clone()]), |this| this.call("Shape", vec![tensor], scope));
        }
        let sizes: Vec<Operand> =
            terms.iter().map(|term| self.size(term, self.place().home(term, scope))).collect::<Option<_>>()?;
        self.once(scope, ("Concat", sizes.clone()), |this| {
            let mut parts = Vec::new();
            for (size, term) in sizes.into_iter().zip(terms) {
                parts.push(match term.size.number() {
                    Some(number) => numbers(&[number]),
                    None => {
                        let part = this.call("Unsqueeze", vec![size], scope)?;
                        set_list(this.nodes.last_mut()?, "axes", numbers(&[0]));
                        part
                    }
                });
            }
            if parts.len() == 1 {
                return parts.pop();
            }
            let joined = this.call("Concat", parts, scope)?;
            set_int(this.nodes.last_mut()?, "axis", 0);
            Some(joined)
        })
    }

    fn size(&mut self, term: &Term, scope: ScopeId) -> Option<Operand> {
        let key = (scope, term.size.clone());
        let size = match &term.recipe {
            Recipe::Number => return term.size.number().map(number),
            _ if let Some(known) = term.size.number() => return Some(number(known)),
            Recipe::Given(value) => {
                let mut given = Operand::Value(*value);
                self.editor.update(&mut given);
                return Some(given);
            }
            _ if self.survey.has_modules && self.sizes.contains_key(&key) => return self.sizes.get(&key).cloned(),
            Recipe::Arithmetic(op, operands) => match self.place().held(&term.size, scope) {
                Some(held) if !self.place().can_compute(term, scope) => {
                    self.read(Operand::Value(held.tensor), held.axis, scope)?
                }
                _ => self.arithmetic(op, operands, scope)?,
            },
            Recipe::Read { .. } if let Some(addends) = self.place().as_sum(term, scope) => {
                self.arithmetic(&self.editor.operator("Add")?, &addends, scope)?
            }
            Recipe::Read { axis, .. } => {
                let (tensor, axis) =
                    self.place().best_axis(term, scope).unwrap_or((self.place().tensor_read(term)?, *axis));
                self.read(tensor, axis, scope)?
            }
        };
        self.sizes.insert(key, size.clone());
        Some(size)
    }

    fn read(&mut self, tensor: Operand, axis: usize, scope: ScopeId) -> Option<Operand> {
        let axis = number(axis as i64);
        self.once(scope, ("Gather", vec![tensor.clone(), axis.clone()]), |this| {
            let shape = this.call("Shape", vec![tensor], scope)?;
            this.call("Gather", vec![shape, axis], scope)
        })
    }

    fn arithmetic(&mut self, op: &Op, operands: &[Term], scope: ScopeId) -> Option<Operand> {
        let name = op.schema()?.name;
        let inputs: Vec<Operand> =
            operands.iter().map(|term| self.size(term, self.place().home(term, scope))).collect::<Option<_>>()?;
        self.once(scope, (name, inputs.clone()), |this| this.call(name, inputs, scope))
    }

    /// Makes a call, unless the module has made it before.
    fn once(&mut self, scope: ScopeId, call: Call, make: impl FnOnce(&mut Self) -> Option<Operand>) -> Option<Operand> {
        let key = (scope, call);
        if !self.calls.contains_key(&key) {
            let result = make(self)?;
            self.calls.insert(key, result.clone());
            return Some(result);
        }
        self.calls.get(&key).cloned()
    }

    fn call(&mut self, operator: &str, inputs: Vec<Operand>, scope: ScopeId) -> Option<Operand> {
        let kind = Some(ValueType::Tensor(ElementType::I64));
        let node = self.editor.new_node(self.editor.operator(operator)?, inputs, kind, scope);
        let result = output(&node);
        self.nodes.push(node);
        result
    }
}

#[cfg(test)]
mod tests {
    use crate::tidy::testing::assert_tidies;

    #[test]
    fn a_length_from_inside_a_layer_is_added_up_outside() {
        let cache = "m/c = Concat(past, x, axis=0); m/d = Neg(m/c); n/e = Exp(m/d)";
        assert_tidies(
            "past: [p]; x: [n]",
            &[(
                &format!("{cache}; m/s = Shape(m/c); m/k = Gather(m/s, 0); y = Range(0, m/k, 1); y, n/e"),
                &format!(
                    "{cache}; s = Shape(past); a = Gather(s, 0); t = Shape(x); b = Gather(t, 0); k = Add(a, b); y = Range(0, k, 1); y, n/e"
                ),
            )],
        );
    }

    #[test]
    fn a_module_reads_each_size_once_from_its_own_argument() {
        assert_tidies(
            "x: [b, n]",
            &[(
                "s = Shape(x, start=1); h = Neg(x); m/e = Exp(h); m/t = Concat([2], s, axis=0); m/a = Tile(m/e, m/t); \
                 m/k = Squeeze(s); m/y = Trilu(m/a, m/k)",
                "h = Neg(x); m/e = Exp(h); m/s = Shape(h); m/n = Gather(m/s, 1); m/l = Unsqueeze(m/n, [0]); \
                 m/t = Concat([2], m/l, axis=0); m/a = Tile(m/e, m/t); m/y = Trilu(m/a, m/n)",
            )],
        );
    }

    #[test]
    fn a_size_of_one_input_is_not_read_from_another_of_the_same_name() {
        assert_tidies("x: [n, n]; z: [n]", &[("s = Shape(z); k = Gather(s, 0); m/y = Trilu(x, k)", "")]);
    }

    #[test]
    fn a_product_that_may_wrap_keeps_its_casts() {
        let product = "s = Shape(x); k = Gather(s, 0); j = Mul(k, 2654435761)";
        assert_tidies(
            "x: [n, 3]",
            &[(&format!("{product}; a = Cast(j, to=6); b = Cast(a, to=7); y = Trilu(x, b)"), "")],
        );
    }

    #[test]
    fn a_size_that_an_input_declares_stays_a_read() {
        assert_tidies("x: [2, 3]", &[("s = Shape(x); k = Gather(s, 0); j = Add(k, 1); y = Trilu(x, j)", "")]);
    }
}

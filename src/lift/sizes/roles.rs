//! Decides what each class of tied sizes is to the model. A class has at most one role: the first that claims it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    findings::{Attention, Projection},
    survey::Survey,
    tables,
    ties::{Relation, Slot, Ties},
};
use crate::{graph::ValueId, lift::tree::Tree};

/// The readers of a width repeat from layer to layer, so the first few are enough, and keep the search linear.
const MOST_READERS: usize = 16;

/// The constants stand in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Role {
    Layers,
    Hidden,
    Heads,
    KvHeads,
    HeadSize,
    Intermediate,
    Vocabulary,
    Embedding,
    MaxPositions,
    TokenTypes,
    Classes,
    Patch,
    LstmHidden,
    GruHidden,
    RnnHidden,
    BlockSize,
    Channels,
}

impl Role {
    pub fn word(self) -> String {
        heck::ToSnakeCase::to_snake_case(&*format!("{self:?}"))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Claim {
    /// The root of the class.
    pub class: Slot,
    pub role: Role,
    /// The node that shows the role.
    pub at: ValueId,
    /// The hidden size around that node, if it is in an attention or a feed-forward block.
    pub stream: Option<i64>,
}

/// An attention whose heads together are as wide as its hidden size. It holds the roots of the classes.
pub(super) struct EvenSplit {
    pub hidden: Slot,
    pub heads: Slot,
}

pub(super) struct Roles<'a> {
    ties: &'a Ties,
    pub claims: Vec<Claim>,
    /// Each attention's head size, with its split if that is even.
    pub splits: Vec<(Slot, Option<EvenSplit>)>,
    claimed: FxHashMap<Slot, Claim>,
    /// The projections that read a class, and those that make it.
    readers: FxHashMap<Slot, Vec<Projection>>,
    makers: FxHashMap<Slot, Vec<Projection>>,
    /// The products that a class is a factor of: the whole, and all factors.
    products: FxHashMap<Slot, Vec<(Slot, Vec<Slot>)>>,
    /// The classes of the axes of residual connections.
    summed: FxHashSet<Slot>,
    /// The widths of queries, keys and values.
    attention_widths: FxHashSet<Slot>,
}

impl<'a> Roles<'a> {
    pub fn of(tree: &Tree, survey: &'a Survey) -> Self {
        let (mut roles, findings) = (Self::new(survey), &survey.findings);
        for stated in &findings.stated {
            roles.claim(stated.slot, stated.role, stated.at, None);
        }
        let mut seen = FxHashSet::default();
        for attention in &findings.attentions {
            // Layers that share a table of angles share a class too, and its widths need only one look.
            let sizes = [Some(attention.head_size), attention.value_size].into_iter().flatten();
            let unseen: Vec<Slot> = sizes.filter(|&size| seen.insert(survey.ties.root(size))).collect();
            roles.attention(attention, &unseen);
        }
        if !roles.claims.iter().any(|claim| claim.role == Role::Hidden) {
            roles.hidden_without_attention(survey);
        }
        roles.intermediates(survey);
        tables::claim_rows(tree, survey, &mut roles);
        tables::claim_outputs(tree.graph, survey, &mut roles);
        roles.spread_hidden();
        tables::claim_widths(survey, &mut roles);
        roles.channels(survey);
        roles
    }

    fn new(survey: &'a Survey) -> Self {
        let ties = &survey.ties;
        let (claims, splits, claimed, readers, makers, products, attention_widths) = Default::default();
        let summed = survey.findings.summed.iter().map(|&slot| ties.root(slot)).collect();
        let mut roles = Self { ties, claims, splits, claimed, readers, makers, products, summed, attention_widths };
        for projection in &survey.findings.projections {
            let projection =
                Projection { from: ties.root(projection.from), to: ties.root(projection.to), ..*projection };
            roles.readers.entry(projection.from).or_default().push(projection);
            roles.makers.entry(projection.to).or_default().push(projection);
        }
        for relation in &ties.relations {
            let Relation::Product(left, factors) = relation else { continue };
            let &[whole] = &left[..] else { continue };
            let factors: Vec<Slot> = factors.iter().map(|&factor| ties.root(factor)).collect();
            for &factor in &factors {
                roles.products.entry(factor).or_default().push((ties.root(whole), factors.clone()));
            }
        }
        roles
    }

    /// A size of 1 gets no name, since broadcasting ties it to what it has nothing to do with.
    pub fn claim(&mut self, slot: Slot, role: Role, at: ValueId, stream: Option<i64>) {
        let claim = Claim { class: self.ties.root(slot), role, at, stream };
        if self.ties.number(slot) > Some(1) && !self.claimed.contains_key(&claim.class) {
            self.claimed.insert(claim.class, claim);
            self.claims.push(claim);
        }
    }

    pub fn role(&self, slot: Slot) -> Option<Role> {
        self.claimed.get(&self.ties.root(slot)).map(|claim| claim.role)
    }

    pub fn makers(&self, slot: Slot) -> &[Projection] {
        self.makers.get(&self.ties.root(slot)).map_or(&[], Vec::as_slice)
    }

    fn readers(&self, slot: Slot) -> &[Projection] {
        self.readers.get(&self.ties.root(slot)).map_or(&[], Vec::as_slice)
    }

    /// Each width that is a number of heads of this size, with that number.
    fn widths(&self, head_size: Slot) -> Vec<(Slot, Slot)> {
        let head_size = self.ties.root(head_size);
        let products = self.products.get(&head_size).into_iter().flatten();
        let width = |(whole, factors): &(Slot, Vec<Slot>)| match factors[..] {
            [count, size] if size == head_size && count != size => Some((*whole, count)),
            _ => None,
        };
        products.filter_map(width).collect()
    }

    /// `sizes` are those of the attention's keys and values, unless an earlier attention had them.
    fn attention(&mut self, attention: &Attention, sizes: &[Slot]) -> Option<()> {
        let (ties, at) = (self.ties, attention.at);
        let widths: Vec<(Slot, Slot)> = sizes.iter().flat_map(|&size| self.widths(size)).collect();
        // The heads are the count in the width that is projected back, after they have been put side by side again.
        let on_scores = ties.number(attention.heads).or_else(|| ties.number(ties.factor(attention.heads)?));
        let is_heads =
            |count: Slot| on_scores.zip(ties.number(count)).is_none_or(|(all, own)| own > 0 && all % own == 0);
        let candidates = widths.iter().filter(|(_, count)| is_heads(*count));
        let merged = candidates.filter_map(|&(width, count)| Some((self.projected_back(width)?, count)));
        let Some((hidden, heads)) =
            merged.max_by_key(|(hidden, count)| (self.summed.contains(hidden), ties.number(*count)))
        else {
            return if sizes.is_empty() { None } else { self.single_head(attention) };
        };
        let stream = ties.number(hidden);

        self.claim(hidden, Role::Hidden, at, stream);
        self.claim(attention.head_size, Role::HeadSize, at, stream);
        if let Some(size) = attention.value_size.filter(|&size| ties.are_same(size, attention.head_size)) {
            self.claim(size, Role::HeadSize, at, stream);
        }
        self.attention_widths.extend(widths.iter().map(|(width, _)| *width));
        for (width, count) in widths {
            // Keys and values may come from an input that no other operator ties to the hidden size.
            let source = self.makers(width).first().map(|maker| maker.from);
            if let Some(source) = source.filter(|&source| ties.are_same(source, hidden)) {
                self.claim(source, Role::Hidden, at, stream);
            }
            if ties.are_same(count, heads) {
                self.claim(count, Role::Heads, at, stream);
                if ties.are_same(width, hidden) {
                    self.claim(width, Role::Hidden, at, stream);
                }
            } else if ties.number(heads)?.checked_rem(ties.number(count)?) == Some(0) {
                self.claim(count, Role::KvHeads, at, stream);
            }
        }
        let head_size = ties.root(attention.head_size);
        let is_even = ties.product_of(&[heads, head_size]) == stream;
        self.splits.push((head_size, is_even.then_some(EvenSplit { hidden, heads })));
        Some(())
    }

    /// What a width is projected to, and if there is a choice, the one that joins a residual connection.
    fn projected_back(&self, width: Slot) -> Option<Slot> {
        let targets = self.readers(width).iter().take(MOST_READERS).map(|reader| reader.to);
        targets.min_by_key(|target| !self.summed.contains(target))
    }

    /// With one head, the values are projected back as they are.
    fn single_head(&mut self, attention: &Attention) -> Option<()> {
        let width = self.ties.root(attention.value_size?);
        let hidden = self.projected_back(width).filter(|_| self.ties.are_same(width, attention.head_size))?;
        for slot in [hidden, width, attention.head_size] {
            if self.ties.are_same(slot, hidden) {
                self.claim(slot, Role::Hidden, attention.at, self.ties.number(hidden));
            }
        }
        Some(())
    }

    /// The hidden size is then the width of a residual connection between linear layers, or the only inner width.
    fn hidden_without_attention(&mut self, survey: &Survey) {
        let linear = || survey.findings.projections.iter().filter(|projection| !projection.is_convolution);
        let read: FxHashSet<Slot> = linear().map(|projection| survey.ties.root(projection.from)).collect();
        let class = |projection: &Projection| survey.ties.root(projection.to);
        let inner: Vec<&Projection> = linear().filter(|projection| read.contains(&class(projection))).collect();
        let is_only_one = inner.iter().all(|own| survey.ties.are_same(own.to, inner[0].to));
        for projection in inner {
            if is_only_one || self.summed.contains(&class(projection)) {
                self.claim(projection.to, Role::Hidden, projection.at, survey.ties.number(projection.to));
            }
        }
    }

    /// A feed-forward block projects the hidden size to another, perhaps twice side by side, and then back.
    fn intermediates(&mut self, survey: &Survey) {
        let ties = self.ties;
        let is_hidden = |slot: Slot| self.role(slot) == Some(Role::Hidden);
        let widened = survey.findings.projections.iter().filter(|projection| is_hidden(projection.from));
        let mut widened: FxHashSet<Slot> = widened.map(|projection| ties.root(projection.to)).collect();
        for relation in &ties.relations {
            if let Relation::Sum { whole, parts } = relation
                && parts.len() == 2
                && ties.are_same(parts[0], parts[1])
                && widened.contains(&ties.root(*whole))
            {
                widened.insert(ties.root(parts[0]));
            }
        }
        let leads_back = |back: &&Projection| {
            let inner = ties.root(back.from);
            let is_free = self.role(inner).is_none() && !self.attention_widths.contains(&inner);
            is_hidden(back.to) && widened.contains(&inner) && is_free
        };
        let mut backs: Vec<Projection> = survey.findings.projections.iter().filter(leads_back).copied().collect();
        // Beside wide blocks, a narrow one is an adapter or a gate.
        let is_wide = |back: &Projection| ties.number(back.from) >= ties.number(back.to);
        if backs.iter().any(is_wide) {
            backs.retain(is_wide);
        }
        for back in backs {
            self.claim(back.from, Role::Intermediate, back.at, ties.number(back.to));
        }
    }

    /// A layer that keeps the hidden size, as a pooler does, has that size on both sides.
    fn spread_hidden(&mut self) {
        let mut next = 0;
        while let Some(&Claim { class, role, at, stream }) = self.claims.get(next) {
            next += 1;
            let before = self.makers(class).iter().map(|projection| projection.from);
            let after = self.readers(class).iter().map(|projection| projection.to);
            let is_kept = |&other: &Slot| role == Role::Hidden && self.ties.are_same(other, class);
            for other in before.chain(after).filter(is_kept).collect::<Vec<_>>() {
                self.claim(other, Role::Hidden, at, stream);
            }
        }
    }

    /// Channels stay the same through a module if convolutions add to them or keep their number.
    fn channels(&mut self, survey: &Survey) {
        for &Projection { from, to, is_convolution, at } in &survey.findings.projections {
            if is_convolution && (self.summed.contains(&self.ties.root(to)) || self.ties.are_same(from, to)) {
                self.claim(to, Role::Channels, at, None);
            }
            if is_convolution && self.ties.are_same(from, to) && !self.makers(from).is_empty() {
                self.claim(from, Role::Channels, at, None);
            }
        }
    }
}

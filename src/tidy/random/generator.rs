//! Writes random [`sample`](crate::graph::sample) graphs that are full of what exporters leave behind.
//!
//! It knows the sizes of one run, and reads each from any tensor that happens to have it. Sizes are small, so that many
//! are equal by chance, which a rule must not take for a proof.

use fastrand::Rng;

use super::steps::STEPS;

#[derive(Clone)]
pub(super) struct Tensor {
    pub name: String,
    pub shape: Vec<usize>,
}

pub(super) struct Generator {
    pub random: Rng,
    pub statements: Vec<String>,
    pub tensors: Vec<Tensor>,
    scope: &'static str,
}

const SCOPES: [&str; 6] = ["", "net/", "net/layer.0/", "net/layer.1/", "net/layer.0/part/", "net/layer.1/part/"];

/// The text of a graph, and the shape of each input in a run that it can take.
pub(super) fn graph(seed: u64) -> (String, Vec<Vec<usize>>) {
    let mut generator =
        Generator { random: Rng::with_seed(seed), statements: Vec::new(), tensors: Vec::new(), scope: "" };
    let shapes = (0..2).map(|position| generator.input(position, seed.is_multiple_of(3))).collect();
    for _ in 0..generator.random.usize(2..12) {
        let (count, random) = (generator.tensors.len(), &mut generator.random);
        if random.u8(..4) == 0 {
            generator.scope = SCOPES[random.usize(..SCOPES.len())];
        }
        let x = generator.tensors[if random.u8(..4) == 0 { random.usize(..count) } else { count - 1 }].clone();
        let step = STEPS[random.usize(..STEPS.len())];
        if let Some(result) = step(&mut generator, &x).filter(|result| result.shape.iter().product::<usize>() < 4000) {
            generator.tensors.push(result);
        }
    }
    let (last, other) = (generator.tensors.len() - 1, generator.random.usize(..generator.tensors.len()));
    let results = [last, other].map(|position| generator.tensors[position].name.clone());
    (format!("{}; {}", generator.statements.join("; "), results.join(", ")), shapes)
}

pub(super) fn list<T: std::fmt::Debug>(items: impl IntoIterator<Item = T>) -> String {
    format!("{:?}", items.into_iter().collect::<Vec<_>>())
}

impl Generator {
    /// A dimension is declared as a number, by a name of its own, or by a name that equal or unequal dimensions share.
    fn input(&mut self, position: usize, may_be_empty: bool) -> Vec<usize> {
        let shape: Vec<usize> =
            (0..self.random.usize(1..5)).map(|_| self.random.usize(usize::from(!may_be_empty)..5)).collect();
        let declare = |(axis, size): (usize, &usize)| match self.random.u8(..7) {
            0 | 1 => size.to_string(),
            2 | 3 => format!("size{size}"),
            4 => format!("axis{axis}"),
            _ => format!("own{position}{axis}"),
        };
        let declared: Vec<String> = shape.iter().enumerate().map(declare).collect();
        self.statements.push(format!("x{position}: [{}]", declared.join(", ")));
        self.tensors.push(Tensor { name: format!("x{position}"), shape: shape.clone() });
        shape
    }

    pub fn node(&mut self, call: String) -> String {
        let name = format!("{}v{}", self.scope, self.statements.len());
        self.statements.push(format!("{name} = {call}"));
        name
    }

    pub fn tensor(&mut self, call: String, shape: Vec<usize>) -> Option<Tensor> {
        Some(Tensor { name: self.node(call), shape })
    }

    /// An axis of a tensor, counted from either end.
    pub fn axis(&mut self, axis: usize, rank: usize) -> i64 {
        axis as i64 - if self.random.bool() { rank as i64 } else { 0 }
    }

    /// A scalar with this value.
    pub fn size(&mut self, size: usize) -> String {
        let mut places = Vec::new();
        for tensor in &self.tensors {
            places.extend((0..tensor.shape.len()).map(|axis| (tensor.name.clone(), axis, tensor.shape[axis])));
        }
        let is_exact = self.random.u8(..4) > 0;
        places.retain(|(_, _, own)| *own == size || !is_exact);
        let Some((tensor, axis, own)) = self.random.choice(places).filter(|_| self.random.u8(..4) > 0) else {
            return size.to_string();
        };
        let read = if self.random.bool() {
            let shape = self.node(format!("Shape({tensor})"));
            self.node(format!("Gather({shape}, {axis})"))
        } else {
            let shape = self.node(format!("Shape({tensor}, start={axis}, end={})", axis + 1));
            self.node(format!("Squeeze({shape})"))
        };
        match size {
            _ if own == size => read,
            _ if own > 0 && size.is_multiple_of(own) => self.node(format!("Mul({read}, {})", size / own)),
            _ if size > 0 && own / 2 == size => self.node(format!("Div({read}, 2)")),
            _ => self.node(format!("Add({read}, {})", size as i64 - own as i64)),
        }
    }

    /// A list of these sizes. A negative one is always a literal.
    pub fn sizes(&mut self, sizes: impl IntoIterator<Item = i64>) -> String {
        let mut parts = Vec::new();
        for size in sizes {
            let scalar = usize::try_from(size).map_or(size.to_string(), |size| self.size(size));
            parts.push(self.node(format!("Unsqueeze({scalar}, [0])")));
        }
        if parts.is_empty() { "[]".into() } else { self.node(format!("Concat({}, axis=0)", parts.join(", "))) }
    }

    pub fn shape(&mut self, shape: &[usize]) -> String {
        self.sizes(shape.iter().map(|&size| size as i64))
    }

    pub fn range(&mut self, size: usize, axis: usize, rank: usize) -> String {
        let limit = self.size(size);
        let range = self.node(format!("Range(0, {limit}, 1)"));
        if rank == 1 {
            range
        } else {
            self.node(format!("Unsqueeze({range}, {})", list((0..rank).filter(|own| *own != axis))))
        }
    }
}

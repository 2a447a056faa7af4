//! Chooses the values at which the two sides are compared: those that pass from one module to another.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{counterparts::Counterparts, recode::Scale};
use crate::{
    graph::{
        Node, Site, ValueId,
        modules::{ModuleId, ModuleTree, ROOT},
    },
    runner::{
        both::{Both, Which},
        pairing::{Pairing, flow::Flow},
    },
};

/// A module with more nodes in a row gets a point in between, which narrows down the line.
const LONGEST_STRETCH: usize = 32;

/// A value of the leading side, with its counterpart.
pub(super) struct Point {
    pub values: Both<ValueId>,
    pub scales: Both<Option<Scale>>,
    /// The module and the line that make it on the leading side.
    pub module: ModuleId,
    pub site: Option<Site>,
    /// The modules that it is a result of.
    pub leaves: Vec<ModuleId>,
    /// Whether one operator makes both values, so that other shapes are a difference and not another way to write it.
    pub is_made_alike: bool,
}

impl Point {
    pub fn is_inner(&self) -> bool {
        !self.leaves.contains(&self.module)
    }
}

/// The points are in the leading side's running order.
pub(super) fn choose(pairing: &Pairing, leading: Which, tree: &ModuleTree) -> Vec<Point> {
    let (counterparts, flow) = (Counterparts::new(pairing, leading), &pairing.flows[leading]);
    let (borders, mut points, mut stretch) = (Borders::of(flow, tree), Vec::new(), 0);
    for node in &flow.side.graph.body.nodes {
        let module = tree.id(flow.side.module_of(node));
        stretch += 1;
        for &value in node.outputs.iter().flatten() {
            let mut own = points_of(&counterparts, value, node, module, tree);
            let is_in_stretch = stretch <= LONGEST_STRETCH || !own.first().is_some_and(|point| point.is_made_alike);
            if own.is_empty() || is_in_stretch && !borders.is_crossed_by(value, module) {
                continue;
            }
            // A module's row is about the last of these points that lies in it.
            for left in borders.modules_left_by(value, module) {
                let last = own.iter_mut().rfind(|point| tree.lineage(point.module).contains(&left));
                last.into_iter().for_each(|point| point.leaves.push(left));
            }
            points.extend(own);
            stretch = 0;
        }
    }
    points
}

/// Where the other side has operators more before the value is read, a second point gives those to their own module.
fn points_of(
    counterparts: &Counterparts,
    value: ValueId,
    node: &Node,
    module: ModuleId,
    tree: &ModuleTree,
) -> Vec<Point> {
    let mut points: Vec<Point> = Vec::new();
    for found in counterparts.of(value) {
        let (module, site) =
            if points.is_empty() { (module, node.source.site()) } else { (tree.nearest(found.module), None) };
        let (values, scales, is_made_alike) = (found.values, found.scales, found.is_made_alike);
        points.push(Point { values, scales, module, site, leaves: Vec::new(), is_made_alike });
    }
    points
}

/// Which modules read each value of the leading side.
struct Borders<'a> {
    tree: &'a ModuleTree,
    readers: FxHashMap<ValueId, FxHashSet<ModuleId>>,
    returned: FxHashSet<ValueId>,
}

impl<'a> Borders<'a> {
    fn of(flow: &Flow, tree: &'a ModuleTree) -> Self {
        let (body, mut readers) = (&flow.side.graph.body, FxHashMap::<_, FxHashSet<_>>::default());
        for node in body.nodes.iter().filter(|node| flow.is_step(node) && !node.op.is("Shape")) {
            for value in node.outer_reads().into_iter().filter_map(|value| flow.origin(value).value()) {
                readers.entry(value).or_default().insert(tree.id(flow.side.module_of(node)));
            }
        }
        let origins = flow.results.iter().filter_map(|result| result.value());
        Self {
            tree,
            readers,
            returned: origins.chain(body.results.iter().filter_map(|result| result.value())).collect(),
        }
    }

    fn is_crossed_by(&self, value: ValueId, module: ModuleId) -> bool {
        self.returned.contains(&value) || self.readers.get(&value).into_iter().flatten().any(|reader| *reader != module)
    }

    /// The modules around a value's own that some reader lies outside of.
    fn modules_left_by(&self, value: ValueId, module: ModuleId) -> Vec<ModuleId> {
        let lineage = self.tree.lineage(module);
        let shared_with =
            |&reader: &ModuleId| lineage.iter().zip(self.tree.lineage(reader)).take_while(|(a, b)| *a == b).count();
        let returned = self.returned.contains(&value).then_some(&ROOT);
        let shared = self.readers.get(&value).into_iter().flatten().chain(returned).map(shared_with).min();
        lineage[shared.unwrap_or(lineage.len())..].to_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runner::{pairing::flow::Detail, side::Side};

    fn points(a: &str, b: &str) -> String {
        let sides = Both { a, b }.map(|nodes| Side::sample(&format!("x: [n, 4]; {nodes}")));
        let tree = ModuleTree::of(sides.a.places.iter().map(|path| &**path));
        let describe = |point: Point| {
            let name = |which: Which| String::from_utf8_lossy(&sides[which].graph.values[point.values[which]].name);
            format!("{}={}", name(Which::A), name(Which::B))
        };
        let points = choose(&Pairing::of(&sides, Detail::BeyondQuantization), Which::A, &tree);
        points.into_iter().map(describe).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_folded_module_is_compared_only_where_both_sides_have_done_it() {
        let separate = "up/y = MatMul(x, w[4, 4]); norm/y = Mul(up/y, gain[4]); r = Relu(norm/y); out/y = Add(r, b[4])";
        let folded = "up/y = Gemm(x, w[4, 4]); r = Relu(up/y); out/y = Add(r, b[4])";
        assert_eq!(points(separate, folded), "norm/y=up/y r=r out/y=out/y");
        assert_eq!(points(folded, separate), "up/y=norm/y r=r out/y=out/y");
    }

    #[test]
    fn an_operator_that_only_the_other_side_has_gets_a_point_of_its_own() {
        let short = "up/y = MatMul(x, w[4, 4]); down/y = MatMul(up/y, v[4, 4])";
        let long = "up/y = MatMul(x, w[4, 4]); r = Relu(up/y); down/y = MatMul(r, v[4, 4]); y = Neg(down/y)";
        assert_eq!(points(short, long), "up/y=up/y up/y=r down/y=down/y down/y=y");
    }

    #[test]
    fn a_relu_pairs_with_the_quantisation_that_replaces_it() {
        let plain = "up/y = MatMul(x, w[4, 4]); r = Relu(up/y); out/y = MatMul(r, v[4, 4])";
        let quantised =
            plain.replace("r = Relu(up/y)", "q = QuantizeLinear(up/y, s[1]); r = DequantizeLinear(q, s[1])");
        assert_eq!(points(plain, &quantised), "up/y=up/y r=r out/y=out/y");
    }

    #[test]
    fn a_product_of_integers_is_compared_once_it_is_scaled() {
        let plain = "up/y = MatMul(x, w[4, 4]); y = Relu(up/y)";
        let quantised = "u, s, z = DynamicQuantizeLinear(x); up/m = MatMulInteger(u, i8[4, 4], z); c = Cast(up/m, to=1); \
            t = Mul(s, scale[1]); f = Mul(c, t); y = Relu(f)";
        assert_eq!(points(plain, quantised), "up/y=f y=y");
    }
}

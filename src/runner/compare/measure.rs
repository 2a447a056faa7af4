//! Takes the error at each point.

use super::{in_side, points::Point, recode, stepper::Stepper};
use crate::{
    Options, Result,
    graph::{
        Node, ValueId,
        modules::{ModuleId, ModuleTree, ROOT},
    },
    runner::{
        both::{Both, Which},
        distance,
        side::Side,
    },
    runtime::Named,
};

/// What was found at one point.
pub(super) struct Measured {
    /// For the root and each module down to the point's own, the error if that module gets the first side's values as
    /// its inputs. It is empty if the values could not be compared.
    errors: Vec<(ModuleId, Option<f64>)>,
    /// The first outputs of the nodes that have run since the point before.
    pub nodes: Both<Vec<ValueId>>,
}

impl Measured {
    pub fn accumulated(&self) -> Option<f64> {
        self.added_by(ROOT)
    }

    pub fn added_by(&self, module: ModuleId) -> Option<f64> {
        self.errors.iter().find(|(own, _)| *own == module)?.1
    }
}

/// Where `outputs_differ`, a value that has another shape on the second side counts as an infinite error.
pub(super) fn side_by_side(
    sides: &Both<Side>,
    points: &[Point],
    tree: &ModuleTree,
    inputs: &Both<Named<'static>>,
    options: &Both<Options>,
    outputs_differ: bool,
) -> Result<Vec<Measured>> {
    let mut steppers = Both::from_fn(|which| {
        let watched = points.iter().map(|point| point.values[which]);
        Stepper::new(&sides[which].graph, watched, &inputs[which], &options[which])
    });
    let mut all = Vec::with_capacity(points.len());
    for point in points {
        let lineage = tree.lineage(point.module);
        let modules = Both { a: &lineage[..1], b: &lineage[..] };
        let run = |which: Which| in_side(sides, which, steppers[which].run_to(point.values[which], modules[which]));
        let nodes = Both::try_from_fn(run)?.map(|nodes| nodes.into_iter().filter_map(Node::first_output).collect());

        let expected = steppers.a.version(point.values.a, ROOT).map(|own| recode::dequantized(own, point.scales.a));
        let error_in = |module: ModuleId| {
            let found = recode::dequantized(steppers.b.version(point.values.b, module)?, point.scales.b);
            distance::error(expected.as_ref()?, &found)
                .or((outputs_differ && point.is_made_alike).then_some(f64::INFINITY))
        };
        let mut errors: Vec<_> = lineage.iter().map(|&module| (module, error_in(module))).collect();
        if errors[0].1.is_none() {
            errors.clear();
        }
        let own = steppers.b.version(point.values.b, point.module).filter(|_| !errors.is_empty());
        if let Some(datum) =
            expected.zip(own).and_then(|(expected, own)| recode::in_form_of(&expected, own, point.scales.b))
        {
            steppers.b.replace(point.values.b, datum);
        }
        steppers.a.release(point.values.a);
        steppers.b.release(point.values.b);
        all.push(Measured { errors, nodes });
    }
    Ok(all)
}

//! Finds the module that made each operator call, without any help from the source.
//!
//! A weight knows the module that loaded it, so a call that reads one lies there. Any other call is placed by its line:
//! a struct's `forward` follows its `load`, whose lines are known from the weights. That is believed only if every module
//! of the struct comes to the line, next to its own weights. Otherwise the call lies in the innermost module that holds
//! the weights before it and those after it.

use std::{collections::BTreeSet, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    graph::{
        Site,
        modules::{named_by_weight, shared_start},
    },
    weights::{Home, LoadedModule},
};

/// An operator call, in the order in which the source made them.
pub(super) struct Call<'a> {
    pub site: Site,
    pub operator: &'a str,
    /// Where its first weight was loaded.
    pub home: Option<&'a Home>,
    /// Whether that tensor is also loaded elsewhere, so that its name may be that of another module's weight.
    pub is_tied: bool,
}

/// A file and a line in it.
type Line = (&'static str, u32);

/// A module, by its identity.
type ModuleKey = *const LoadedModule;

/// The path of the module of each call.
pub(super) fn paths(calls: &[Call]) -> Vec<Arc<str>> {
    let loads = Loads::of(calls);
    let anchors = anchors(calls, &loads);
    let before = nearest(anchors.iter().copied());
    let mut after = nearest(anchors.iter().copied().rev());
    after.reverse();

    let mut paths: Vec<Arc<str>> = Vec::with_capacity(calls.len());
    let mut by_site: FxHashMap<Site, Vec<usize>> = FxHashMap::default();
    for (position, call) in calls.iter().enumerate() {
        paths.push(match (anchors[position], before[position].zip(after[position])) {
            (Some(home), _) if call.is_tied => home.module.path.clone(),
            (Some(Home { module, key, .. }), _) => {
                named_by_weight(key, call.operator, &module.path).map_or_else(|| module.path.clone(), Arc::from)
            }
            (None, Some((before, after))) => common_path(&before.module, &after.module),
            (None, None) => Arc::default(),
        });
        if anchors[position].is_none() {
            by_site.entry(call.site).or_default().push(position);
        }
    }
    for (site, positions) in by_site {
        let Some(load) = loads.above(site) else { continue };
        let owners = loads.owners(load, positions.iter().map(|&position| before[position]));
        let owners = owners.or_else(|| loads.owners(load, positions.iter().map(|&position| after[position])));
        for (&position, owner) in positions.iter().zip(owners.unwrap_or_default()) {
            paths[position] = owner.path.clone();
        }
    }
    paths
}

/// The weights that tell where their calls lie. One that is handed to other modules, as a rotary table is, does not.
fn anchors<'a>(calls: &[Call<'a>], loads: &Loads) -> Vec<Option<&'a Home>> {
    let mut uses: FxHashMap<*const Home, usize> = FxHashMap::default();
    let mut homes: Vec<&Home> = calls.iter().filter_map(|call| call.home).collect();
    // Each setter records another copy of its call.
    homes.dedup_by(|a, b| std::ptr::eq(*a, *b));
    for home in homes {
        *uses.entry(home).or_default() += 1;
    }
    let anchor = |call: &Call<'a>| {
        let home = call.home?;
        let is_at_home = loads.above(call.site).is_none_or(|load| loads.has(load, &home.module));
        (is_at_home || uses[&std::ptr::from_ref(home)] == 1).then_some(home)
    };
    calls.iter().map(anchor).collect()
}

/// For each position, the last anchor up to it.
fn nearest<'a>(anchors: impl Iterator<Item = Option<&'a Home>>) -> Vec<Option<&'a Home>> {
    let mut last = None;
    let remember = |anchor: Option<&'a Home>| {
        last = anchor.or(last);
        last
    };
    anchors.map(remember).collect()
}

/// The paths may share more than the structs do, as `attention.self` and `attention.output` in one `Layer` do.
fn common_path(one: &LoadedModule, other: &LoadedModule) -> Arc<str> {
    let common = one.ancestors().find(|own| other.ancestors().any(|module| std::ptr::eq(module, *own)));
    let loaded = common.map(|module| module.path.clone()).unwrap_or_default();
    shared_start(&one.path, &other.path).filter(|start| start.len() > loaded.len()).map_or(loaded, Arc::from)
}

/// The lines of the `load` functions, each with the modules that have run it.
#[derive(Default)]
struct Loads {
    lines: BTreeSet<Line>,
    modules: FxHashMap<Line, FxHashSet<ModuleKey>>,
}

impl Loads {
    fn of(calls: &[Call]) -> Self {
        let mut loads = Self::default();
        for home in calls.iter().filter_map(|call| call.home) {
            loads.add(home.site, &home.module);
            for module in home.module.ancestors() {
                if let Some((parent, site)) = &module.opened_by {
                    loads.add(*site, parent);
                }
            }
        }
        loads.remove_conditional_lines();
        loads
    }

    /// A line that loads an optional field is run by only some modules of its struct, so it cannot stand for the struct.
    fn remove_conditional_lines(&mut self) {
        let mut previous: Option<&FxHashSet<ModuleKey>> = None;
        self.lines.retain(|line| {
            let modules = &self.modules[line];
            let is_conditional = previous.is_some_and(|all| modules.len() < all.len() && modules.is_subset(all));
            if !is_conditional {
                previous = Some(modules);
            }
            !is_conditional
        });
    }

    fn add(&mut self, site: Site, module: &LoadedModule) {
        let line = (site.file(), site.line());
        self.lines.insert(line);
        self.modules.entry(line).or_default().insert(module);
    }

    /// The last line of a `load` before this place.
    fn above(&self, site: Site) -> Option<Line> {
        self.lines.range((site.file(), 0)..=(site.file(), site.line())).next_back().copied()
    }

    fn has(&self, load: Line, module: &LoadedModule) -> bool {
        self.modules[&load].contains(&std::ptr::from_ref(module))
    }

    /// For each neighbour, the module around it that has run `load`. All such modules must turn up.
    fn owners<'a>(
        &self,
        load: Line,
        neighbours: impl Iterator<Item = Option<&'a Home>>,
    ) -> Option<Vec<&'a LoadedModule>> {
        let owner = |home: Option<&'a Home>| home?.module.ancestors().filter(|module| self.has(load, module)).last();
        let owners: Vec<&LoadedModule> = neighbours.map(owner).collect::<Option<_>>()?;
        let distinct: FxHashSet<ModuleKey> = owners.iter().map(|&owner| std::ptr::from_ref(owner)).collect();
        (distinct.len() == self.modules[&load].len()).then_some(owners)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sites stand in the order of a lifted source: each `load`, then its `forward`, and a free function last.
    #[test]
    fn calls_without_weights_lie_in_the_struct_of_their_line() {
        let load_model = Site::caller();
        let between_layers = Site::caller();
        let load_layer = Site::caller();
        let residual = Site::caller();
        let load_linear = Site::caller();
        let (centre, product) = (Site::caller(), Site::caller());
        let gelu = Site::caller();

        let root = Arc::new(LoadedModule::default());
        let mut homes = Vec::new();
        for layer in ["0", "1"].map(|name| LoadedModule::inside(&root, name, load_model)) {
            for name in ["up", "down"] {
                let module = LoadedModule::inside(&layer, &format!("{}.{name}", layer.path), load_layer);
                homes.push(Home { key: format!("{}.weight", module.path), module, site: load_linear });
            }
        }
        let mut calls = Vec::new();
        for pair in homes.chunks(2) {
            let (up, down) = (Some(&pair[0]), Some(&pair[1]));
            let layer =
                [(centre, None), (product, up), (gelu, None), (centre, None), (product, down), (residual, None)];
            calls.extend(layer.into_iter().chain([(between_layers, None)]).map(|(site, home)| Call {
                site,
                operator: "MatMul",
                home,
                is_tied: false,
            }));
        }
        assert_eq!(paths(&calls).join(" "), "0.up 0.up 0 0.down 0.down 0  1.up 1.up 1 1.down 1.down 1 ");
    }

    #[test]
    fn an_optional_field_or_a_setter_does_not_move_a_call_to_another_module() {
        let load_model = Site::caller();
        let load_conv = Site::caller();
        let load_optional = Site::caller();
        let convolution = Site::caller();
        let activation = Site::caller();

        let root = Arc::new(LoadedModule::default());
        let blocks = ["0", "1"].map(|name| LoadedModule::inside(&root, name, load_model));
        let create_home = |block: usize, name: &str, site| Home {
            key: format!("{block}.{name}.weight"),
            module: blocks[block].clone(),
            site,
        };
        let homes = [
            create_home(0, "conv", load_conv),
            create_home(0, "skip", load_optional),
            create_home(1, "conv", load_conv),
        ];
        let mut calls = Vec::new();
        for home in &homes {
            for (site, home) in [(convolution, Some(home)), (convolution, Some(home)), (activation, None)] {
                calls.push(Call { site, operator: "Conv", home, is_tied: false });
            }
        }
        assert_eq!(paths(&calls).join(" "), "0.conv 0.conv 0 0.skip 0.skip 0 1.conv 1.conv 1");
    }
}

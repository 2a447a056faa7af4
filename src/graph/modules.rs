//! The tree that dotted module paths make.

use index_vec::{IndexVec, index_vec};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::quoted;

index_vec::define_index_type! {
    /// A module comes after the one around it.
    pub(crate) struct ModuleId = u32;
}

/// The model itself, whose path is empty.
pub(crate) const ROOT: ModuleId = ModuleId::from_raw_unchecked(0);

/// What stands for the number of a layer where all layers are summed.
const ANY_NUMBER: &str = "*";

pub(crate) struct Module {
    pub path: String,
    pub parent: Option<ModuleId>,
    pub children: Vec<ModuleId>,
}

pub(crate) struct ModuleTree {
    pub modules: IndexVec<ModuleId, Module>,
    by_path: FxHashMap<String, ModuleId>,
}

impl ModuleTree {
    /// Holds these paths, and each start of them at which modules part, unless that is only the name of a list.
    pub fn of<'a>(paths: impl IntoIterator<Item = &'a str>) -> Self {
        let mut given = FxHashSet::default();
        let paths: Vec<&str> = paths.into_iter().filter(|path| !path.is_empty() && given.insert(*path)).collect();
        let mut next_names: FxHashMap<&str, FxHashSet<&str>> = FxHashMap::default();
        for path in &paths {
            for (dot, _) in path.match_indices('.') {
                next_names.entry(&path[..dot]).or_default().extend(path[dot + 1..].split('.').next());
            }
        }
        let is_module = |start: &str| {
            given.contains(start)
                || next_names[start].len() > 1 && !next_names[start].iter().all(|name| is_number(name))
        };
        let root = Module { path: String::new(), parent: None, children: Vec::new() };
        let mut tree = Self { modules: index_vec![root], by_path: [(String::new(), ROOT)].into_iter().collect() };
        for path in paths {
            let starts = path.match_indices('.').map(|(dot, _)| &path[..dot]).chain([path]);
            starts.filter(|start| is_module(start)).fold(ROOT, |parent, start| tree.add(parent, start));
        }
        tree
    }

    fn add(&mut self, parent: ModuleId, path: &str) -> ModuleId {
        if let Some(&known) = self.by_path.get(path) {
            return known;
        }
        let module = self.modules.push(Module { path: path.into(), parent: Some(parent), children: Vec::new() });
        self.modules[parent].children.push(module);
        self.by_path.insert(path.into(), module);
        module
    }

    /// The module of one of the paths that the tree was made of.
    pub fn id(&self, path: &str) -> ModuleId {
        self.by_path[path]
    }

    /// The innermost module that a path of another tree lies in.
    pub fn nearest(&self, path: &str) -> ModuleId {
        let starts = [path].into_iter().chain(path.rmatch_indices('.').map(|(dot, _)| &path[..dot]));
        starts.filter_map(|start| self.by_path.get(start).copied()).next().unwrap_or(ROOT)
    }

    /// The root, and the modules from there down to this one.
    pub fn lineage(&self, module: ModuleId) -> Vec<ModuleId> {
        let mut lineage: Vec<ModuleId> =
            std::iter::successors(Some(module), |&module| self.modules[module].parent).collect();
        lineage.reverse();
        lineage
    }
}

/// Amounts by module, each with those inside it, and with the layers of a list taken together.
pub(crate) struct LayerSums<T> {
    tree: ModuleTree,
    sums: IndexVec<ModuleId, T>,
    instances: IndexVec<ModuleId, usize>,
}

pub(crate) struct LayerSum<T> {
    /// It has [`ANY_NUMBER`] for each number.
    pub path: String,
    pub depth: usize,
    /// How many modules have such a path.
    pub instances: usize,
    pub sum: T,
}

impl<T: Clone + Default> LayerSums<T> {
    /// Each item is a module's path with an amount.
    pub fn of(items: &[(&str, T)], add: impl Fn(&mut T, &T)) -> Self {
        let general: Vec<String> = items.iter().map(|(path, _)| in_any_layer(path)).collect();
        let tree = ModuleTree::of(general.iter().map(String::as_str));
        let mut sums = index_vec![T::default(); tree.modules.len()];
        let mut instances = index_vec![FxHashSet::default(); tree.modules.len()];
        for ((path, amount), general) in items.iter().zip(&general) {
            for module in tree.lineage(tree.id(general)) {
                add(&mut sums[module], amount);
                let names = if module == ROOT { 0 } else { tree.modules[module].path.split('.').count() };
                instances[module].insert(path.split('.').take(names).collect::<Vec<_>>());
            }
        }
        Self { tree, sums, instances: instances.iter().map(|paths| paths.len().max(1)).collect() }
    }

    /// Orders the modules inside each module.
    pub fn sort_by_key<K: Ord>(&mut self, key: impl Fn(&T) -> K) {
        for module in &mut self.tree.modules {
            module.children.sort_by_key(|&child| key(&self.sums[child]));
        }
    }

    /// Each module, followed by those inside it.
    pub fn rows(&self) -> Vec<LayerSum<T>> {
        let (mut rows, mut open) = (Vec::new(), vec![(ROOT, 0)]);
        while let Some((id, depth)) = open.pop() {
            let Module { path, children, .. } = &self.tree.modules[id];
            rows.push(LayerSum {
                path: path.clone(),
                depth,
                instances: self.instances[id],
                sum: self.sums[id].clone(),
            });
            open.extend(children.iter().rev().map(|&child| (child, depth + 1)));
        }
        rows
    }
}

/// The module that a weight's key names, if that lies inside `loader`, the module that loads it.
///
/// A linear layer without a bias is lifted to a bare matrix under the layer's own name, as in `attention.q_proj`.
pub(crate) fn named_by_weight<'k>(key: &'k str, reader: &str, loader: &str) -> Option<&'k str> {
    let (start, last) = key.rsplit_once('.').unwrap_or(("", key));
    let names_parameter = last.len() < 2 || ["weight", "kernel"].iter().any(|word| last.to_lowercase().contains(word));
    let path = if reader == "MatMul" && !names_parameter { key } else { start };
    (path.len() > loader.len() && path.starts_with(loader)).then_some(path)
}

/// The module in which two paths part, unless that is a list.
pub(crate) fn shared_start<'a>(one: &'a str, other: &str) -> Option<&'a str> {
    let mut length = 0_usize;
    for (own, name) in one.split('.').zip(other.split('.')) {
        if own != name {
            return one.get(..length.checked_sub(1)?).filter(|_| !is_number(own));
        }
        length += own.len() + 1;
    }
    None
}

fn is_number(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_digit())
}

/// The path that a module shares with its likes in the other layers, as in `encoder.layer.*.attention`.
fn in_any_layer(path: &str) -> String {
    path.split('.').map(|name| if is_number(name) { ANY_NUMBER } else { name }).collect::<Vec<_>>().join(".")
}

/// What stands before a path's first number, that number, and what follows it.
pub(crate) fn around_first_number(path: &str) -> Option<(&str, u64, &str)> {
    let mut start = 0;
    for name in path.split('.') {
        if let Some(number) = name.parse::<u64>().ok().filter(|number| number.to_string() == name) {
            return Some((&path[..start], number, &path[start + name.len()..]));
        }
        start += name.len() + 1;
    }
    None
}

/// How a table shows a module's path.
pub(crate) fn shown(path: &str) -> String {
    if path.is_empty() { "(model)".into() } else { path.escape_debug().to_string() }
}

/// How a sentence names a module.
pub(crate) fn in_sentence(path: &str) -> String {
    if path.is_empty() { "the model itself".into() } else { quoted(path) }
}

/// How a table shows a [`LayerSum`].
pub(crate) fn shown_in_tree(path: &str, depth: usize, instances: usize) -> String {
    let count = if instances > 1 { format!(" x {instances}") } else { String::new() };
    format!("{}{}{count}", "  ".repeat(depth), shown(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_of_paths_is_a_module_only_where_named_modules_part() {
        let tree = ModuleTree::of(["net.layer.0.up", "net.layer.0.down", "net.layer.1.mlp.up", "net.head", ""]);
        let paths: Vec<&str> = tree.modules.iter().map(|module| &*module.path).collect();
        let expected =
            ["", "net", "net.layer.0", "net.layer.0.up", "net.layer.0.down", "net.layer.1.mlp.up", "net.head"];
        assert_eq!(paths, expected);
        assert_eq!(tree.lineage(tree.id("net.layer.1.mlp.up")).len(), 3);
    }

    #[test]
    fn the_layers_of_a_list_are_summed() {
        let items = [("layer.0.up", 1), ("layer.0", 2), ("layer.1.up", 4), ("head", 8), ("", 16)];
        let describe =
            |row: LayerSum<i32>| format!("{} = {}", shown_in_tree(&row.path, row.depth, row.instances), row.sum);
        let rows: Vec<String> =
            LayerSums::of(&items, |sum, item| *sum += item).rows().into_iter().map(describe).collect();
        assert_eq!(rows, ["(model) = 31", "  layer.* x 2 = 7", "    layer.*.up x 2 = 5", "  head = 8"]);
    }

    #[test]
    fn a_key_names_a_module_by_its_start_or_as_a_bare_matrix() {
        assert_eq!(named_by_weight("block.conv.weight", "Conv", "block"), Some("block.conv"));
        assert_eq!(named_by_weight("block.q_proj", "MatMul", "block"), Some("block.q_proj"));
        assert_eq!(named_by_weight("block.weight_t", "MatMul", "block"), None);
        assert_eq!(named_by_weight("other.conv.weight", "Conv", "block"), None);
    }

    #[test]
    fn only_whole_names_count_as_numbers() {
        assert_eq!(in_any_layer("stage.2.conv1.10"), "stage.*.conv1.*");
        assert_eq!(around_first_number("conv1.20.a.3"), Some(("conv1.", 20, ".a.3")));
        assert_eq!(around_first_number("conv1.007"), None);
        assert_eq!((shared_start("a.b.up", "a.b.down"), shared_start("a.0.up", "a.1.up")), (Some("a.b"), None));
    }
}

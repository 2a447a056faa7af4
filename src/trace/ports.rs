//! Ties the fields of a source's `Inputs` and `Outputs` to the model's names and shapes.

pub mod declared;
mod macros;

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    marker::PhantomData,
};

use self::declared::{Declared, Line, Word};
use super::{recorder::Handle, value::Value};
use crate::{
    Datum, Error, Kind, Port, Result, Shape,
    error::{Context, quoted},
    graph::Site,
};

/// What the fields of `Inputs` and `Outputs` hold: [`Traced`] values in `main_graph`, and [`Tensors`] in a run.
pub trait Stage: Default {
    /// What a field of this type holds.
    type Of<K: Kind>: Clone + fmt::Debug + Default;

    #[doc(hidden)]
    type Erased;

    #[doc(hidden)]
    fn erase<K: Kind>(field: Self::Of<K>) -> Self::Erased;

    #[doc(hidden)]
    fn restore<K: Kind>(erased: Self::Erased) -> Result<Self::Of<K>>;
}

/// The stage in `main_graph`: each field is a [`Value`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Traced;

/// The stage in a run: each field is a [`Tensor`](crate::Tensor), or a `Vec`, `Option` or map of them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tensors<'a>(PhantomData<&'a ()>);

impl Stage for Traced {
    type Of<K: Kind> = Value<K>;
    type Erased = Handle;

    fn erase<K: Kind>(field: Value<K>) -> Handle {
        field.handle
    }

    fn restore<K: Kind>(handle: Handle) -> Result<Value<K>> {
        Ok(Value::from_handle(handle))
    }
}

impl<'a> Stage for Tensors<'a> {
    type Of<K: Kind> = K::Data<'a>;
    type Erased = Datum<'a>;

    fn erase<K: Kind>(field: K::Data<'a>) -> Datum<'a> {
        K::to_datum(field)
    }

    fn restore<K: Kind>(datum: Datum<'a>) -> Result<K::Data<'a>> {
        K::from_datum(datum)
    }
}

/// A struct of inputs or outputs. [`ports!`](crate::ports) declares one.
pub trait Signature<S: Stage>: Default {
    /// A list that is written by hand may miss a field, and so is checked.
    #[doc(hidden)]
    const LISTS_EVERY_FIELD: bool = false;

    /// Lists every field, in the model's order.
    fn ports(&mut self, ports: &mut Ports<S>);
}

/// The inputs of a model that has none.
impl<S: Stage> Signature<S> for () {
    fn ports(&mut self, _: &mut Ports<S>) {}
}

/// A field's port and contents, and the line that lists it.
pub(crate) struct Listed<T> {
    pub port: Port,
    pub contents: T,
    pub site: Site,
}

#[derive(PartialEq)]
enum Visit {
    /// Lists every port, whatever the lengths of the `Vec` fields.
    Declare,
    Take,
    Fill,
}

/// A field that a hand-written `ports` has named.
#[derive(Default)]
struct Field {
    size: usize,
    /// For a `Vec`, the items that it holds and those that were listed.
    held: usize,
    listed: usize,
}

/// Collects the fields of a [`Signature`].
pub struct Ports<S: Stage> {
    visit: Visit,
    taken: Vec<Listed<S::Erased>>,
    to_fill: VecDeque<(String, S::Erased)>,
    /// The fields of `ports!` that are still to be listed.
    declared: VecDeque<Declared>,
    /// The fields of a hand-written list are filed by their address.
    fields: BTreeMap<usize, Field>,
    error: Option<Error>,
}

impl<S: Stage> Ports<S> {
    /// Lists a field under its name in the model. Inputs are checked against the shape at each run.
    #[inline(never)]
    #[track_caller]
    pub fn add<K: Kind>(&mut self, name: &str, field: &mut S::Of<K>, shape: impl Into<Shape>) {
        self.note(field);
        self.exchange::<K>(name.into(), field, shape.into(), Site::caller());
    }

    /// Lists one item of a `Vec` field, such as one layer's cache. The index takes the place of `{}` in the name.
    ///
    /// An output that `main_graph` does not push is left out of the model.
    #[inline(never)]
    #[track_caller]
    pub fn add_nth<K: Kind>(&mut self, name: &str, index: usize, field: &mut Vec<S::Of<K>>, shape: impl Into<Shape>) {
        self.exchange_nth::<K>(name, index, field, shape.into(), Site::caller());
        let noted = self.note(field);
        (noted.held, noted.listed) = (field.len(), noted.listed.max(index + 1));
    }

    /// Takes what `ports!` says of each field. The calls that follow name the fields in the same order.
    #[doc(hidden)]
    pub fn begin(&mut self, words: &[Word], lines: Vec<Line>) {
        match Declared::all(words, lines) {
            Ok(declared) => self.declared = declared,
            Err(error) => self.fail(error),
        }
    }

    /// Lists the next field of `ports!`, which is a single one.
    #[doc(hidden)]
    #[inline(never)]
    pub fn add_next<K: Kind>(&mut self, field: &mut S::Of<K>) {
        if let Some(declared) = self.declared.pop_front() {
            self.exchange::<K>(declared.port_name().into(), field, declared.shape, declared.site);
        }
    }

    /// The next field of `ports!`, which holds `held` items and stands in a group of `count`.
    #[doc(hidden)]
    pub fn next_list(&mut self, held: usize, count: usize) -> Option<Declared> {
        let declared = self.declared.pop_front()?;
        let (site, field) = (declared.site, declared.field);
        if held > count {
            self.fail(error!(Source, "{site}: `{field}` holds {held} items, and its group has {count}"));
        } else if !declared.template().contains("{}") {
            self.fail(error!(Source, "{site}: the name of `{field}` needs a `{{}}` for the index in its group"));
        }
        Some(declared)
    }

    /// Lists one item of a field from [`next_list`](Self::next_list).
    #[doc(hidden)]
    #[inline(never)]
    pub fn add_item<K: Kind>(&mut self, list: &Option<Declared>, index: usize, field: &mut Vec<S::Of<K>>) {
        if let Some(list) = list {
            self.exchange_nth::<K>(&list.template(), index, field, list.shape.clone(), list.site);
        }
    }

    fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    fn note<F>(&mut self, field: &F) -> &mut Field {
        self.fields
            .entry(std::ptr::from_ref(field).addr())
            .or_insert(Field { size: size_of::<F>(), ..Field::default() })
    }

    fn exchange_nth<K: Kind>(
        &mut self,
        template: &str,
        index: usize,
        field: &mut Vec<S::Of<K>>,
        shape: Shape,
        site: Site,
    ) {
        let name = template.replacen("{}", &index.to_string(), 1);
        let is_next = self.to_fill.front().is_some_and(|(next, _)| *next == name);
        if (self.visit == Visit::Declare || is_next) && field.len() <= index {
            field.resize_with(index + 1, Default::default);
        }
        if let Some(item) = field.get_mut(index) {
            self.exchange::<K>(name, item, shape, site);
        }
    }

    fn exchange<K: Kind>(&mut self, name: String, field: &mut S::Of<K>, shape: Shape, site: Site) {
        if self.visit != Visit::Fill {
            let port = Port { name, kind: K::value_type(), shape };
            self.taken.push(Listed { port, contents: S::erase::<K>(std::mem::take(field)), site });
        } else if let Some((_, contents)) = self.to_fill.pop_front() {
            match S::restore::<K>(contents).context(|| quoted(&name)) {
                Ok(contents) => *field = contents,
                Err(error) => self.fail(error),
            }
        }
    }

    fn over<T: Signature<S>>(fields: &mut T, visit: Visit, to_fill: VecDeque<(String, S::Erased)>) -> Result<Self> {
        let mut ports =
            Self { visit, taken: Vec::new(), to_fill, declared: VecDeque::new(), fields: BTreeMap::new(), error: None };
        fields.ports(&mut ports);
        let name = std::any::type_name::<T>().split('<').next().unwrap_or_default();
        if !T::LISTS_EVERY_FIELD && ports.fields.values().map(|field| field.size).sum::<usize>() != size_of::<T>() {
            bail!(Source, "`{name}` has a field that its `ports` does not list; add a `ports.add` line for it");
        }
        if let Some(Field { held, listed, .. }) = ports.fields.values().find(|field| field.held > field.listed) {
            bail!(Source, "a field of `{name}` holds {held} items, and its `ports` lists {listed}");
        }
        ports.error.take().map_or(Ok(ports), Err)
    }
}

impl<S: Stage> fmt::Debug for Ports<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ports").finish_non_exhaustive()
    }
}

/// Every port of a struct.
pub(super) fn declare<T: Signature<Traced>>() -> Result<Vec<Listed<Handle>>> {
    Ok(Ports::over(&mut T::default(), Visit::Declare, VecDeque::new())?.taken)
}

/// Moves the contents out of a struct.
pub(crate) fn take<S: Stage>(fields: &mut impl Signature<S>) -> Result<Vec<Listed<S::Erased>>> {
    Ok(Ports::over(fields, Visit::Take, VecDeque::new())?.taken)
}

/// Makes a struct from named contents, in the order of its ports.
pub(crate) fn fill<S: Stage, T: Signature<S>>(contents: Vec<(String, S::Erased)>) -> Result<T> {
    let mut fields = T::default();
    Ports::over(&mut fields, Visit::Fill, contents.into())?;
    Ok(fields)
}

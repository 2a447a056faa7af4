//! The `ports!` macro, which writes a struct of ports and its [`Signature`](super::Signature) from one list.

/// Declares a model's inputs or outputs: for each, a field with its type, its shape and its name in the model.
///
/// ```
/// use onnx_lift::prelude::*;
///
/// const LAYERS: i64 = 6;
/// const HEADS: i64 = 4;
///
/// ports! {
///     pub struct Inputs {
///         /// Doc comments and attributes are kept.
///         input_ids: i64 ["batch", "sequence"],
///         mask: bool ["batch", 2 * HEADS, "?"] as "mask.1",
///         [0..LAYERS] {
///             past_key: f32 ["batch", HEADS, "past", 32] as "past.{}.key",
///             past_value: f32 ["batch", HEADS, "past", 32] as "past.{}.value",
///         }
///         temperature: f32 [],
///     }
///
///     pub struct Outputs {
///         scores: Seq<Map<String, f32>> [..],
///     }
/// }
///
/// fn first_key(inputs: &Inputs) -> Value<f32> {
///     inputs.past_key[0] / inputs.temperature
/// }
/// ```
///
/// - The fields are public and stand in the model's order. Each holds what the struct's [`Stage`](crate::Stage) says: a
///   [`Value`](crate::Value) in `Inputs`, and a [`Tensor`](crate::Tensor) in `Inputs<Tensors>`.
/// - The struct is `Clone`, `Debug` and `Default`. A clone shares the data of its tensors.
/// - A size is a name, `"?"`, or a constant expression of type `i64` or `usize`. `[]` is a scalar, and `[..]` is any shape.
/// - A port has the name of its field unless `as` gives another.
/// - A field in a `[0..COUNT]` group is a `Vec` of ports, and the fields of one group alternate in the model. The index
///   takes the place of `{}` in the name, which is `FIELD.{}` by default. An output that `main_graph` does not push is
///   left out of the model.
///
/// The type is that of the elements:
///
/// ```compile_fail,E0277
/// # use onnx_lift::prelude::*;
/// ports! {
///     pub struct Inputs {
///         x: Value<f32> [2],
///     }
/// }
/// ```
#[macro_export]
macro_rules! ports {
    ($($(#$attribute:tt)* $visibility:vis struct $name:ident $fields:tt)*) => {
        $($crate::__ports_struct! { $(#$attribute)* $visibility struct $name $fields })*
    };
}

/// Expands one struct of [`ports!`]. No rule recurses on fields, so the recursion limit does not bound the number of ports.
#[doc(hidden)]
#[macro_export]
macro_rules! __ports_struct {
    ($(#$attribute:tt)* $visibility:vis struct $name:ident {}) => {
        ::core::compile_error!("a struct of ports needs a field; a model without inputs has `type Inputs<S: Stage> = ();`");
    };
    // Between two commas stand any groups, and then at most one single field. Grammars that look plainer make the
    // compiler copy all that it has matched at each field, which takes twenty seconds for 10,000 of them.
    ($(#$attribute:tt)* $visibility:vis struct $name:ident {$(
        $([0..$count:expr] {
            $(
                $(#[$list_attribute:meta])*
                $list:ident: $list_kind:ty [$($list_size:expr),* $(,)?] $(as $list_name:literal)?
            ),+ $(,)?
        })*
        $(#[$field_attribute:meta])*
        $($field:ident: $kind:ty [$($size:expr),* $(,)?] $(as $field_name:literal)?)?
    ),*}) => {
        $(#$attribute)*
        $visibility struct $name<S: $crate::Stage = $crate::Traced> {$(
            $($($(#[$list_attribute])* pub $list: ::std::vec::Vec<S::Of<$list_kind>>,)+)*
            $(#[$field_attribute])* $(pub $field: S::Of<$kind>,)?
        )*}

        impl<S: $crate::Stage> ::core::default::Default for $name<S> {
            fn default() -> Self {
                Self {$(
                    $($($list: ::std::vec::Vec::new(),)+)*
                    $($field: $crate::ports_support::empty::<S, $kind>(),)?
                )*}
            }
        }

        // One statement for each field compiles in linear time, which one expression for them all does not.
        $crate::__unless_derived! { Clone [$($attribute)*] {
            impl<S: $crate::Stage> ::core::clone::Clone for $name<S> {
                fn clone(&self) -> Self {
                    let mut copy = <Self as ::core::default::Default>::default();
                    $(
                        $($(::core::clone::Clone::clone_from(&mut copy.$list, &self.$list);)+)*
                        $(::core::clone::Clone::clone_from(&mut copy.$field, &self.$field);)?
                    )*
                    copy
                }
            }
        }}

        $crate::__unless_derived! { Debug [$($attribute)*] {
            impl<S: $crate::Stage> ::core::fmt::Debug for $name<S> {
                fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                    let mut fields = f.debug_struct(::core::stringify!($name));
                    $(
                        $($(fields.field(::core::stringify!($list), &self.$list);)+)*
                        $(fields.field(::core::stringify!($field), &self.$field);)?
                    )*
                    fields.finish()
                }
            }
        }}

        impl<S: $crate::Stage> $crate::Signature<S> for $name<S> {
            const LISTS_EVERY_FIELD: bool = true;

            #[allow(non_snake_case)]
            fn ports(&mut self, ports: &mut $crate::Ports<S>) {
                use $crate::ports_support::{Word, Written};
                const __WORDS: &[Word] = &[$(
                    $($(
                        Word::Field(::core::stringify!($list)),
                        $(Written($list_size).word(),)*
                        $(Word::As($list_name),)?
                    )+)*
                    $(
                        Word::Field(::core::stringify!($field)),
                        $(Written($size).word(),)*
                        $(Word::As($field_name),)?
                    )?
                )*];
                ports.begin(__WORDS, $crate::__ports_lines!($($($($list)+)* $($field)?)*));
                $(
                    $({
                        let count = Written($count).count();
                        $(let $list = ports.next_list(self.$list.len(), count);)+
                        for index in 0..count {
                            $(ports.add_item::<$list_kind>(&$list, index, &mut self.$list);)+
                        }
                    })*
                    $(ports.add_next::<$kind>(&mut self.$field);)?
                )*
            }
        }
    };
}

/// Expands to an implementation of a trait, unless one of the attributes derives that trait.
#[doc(hidden)]
#[macro_export]
macro_rules! __unless_derived {
    (Clone [Clone $($rest:tt)*] $implementation:tt) => {};
    (Debug [Debug $($rest:tt)*] $implementation:tt) => {};
    ($trait:ident [[derive($($derived:tt)*)] $($rest:tt)*] $implementation:tt) => {
        $crate::__unless_derived! { $trait [$($derived)* $($rest)*] $implementation }
    };
    ($trait:ident [$other:tt $($rest:tt)*] $implementation:tt) => {
        $crate::__unless_derived! { $trait [$($rest)*] $implementation }
    };
    ($trait:ident [] { $($implementation:tt)* }) => { $($implementation)* };
}

/// Expands to the place of each field in the user's source.
///
/// A call that a macro writes is located at the macro's first line. The shorthand `Lines { field }` is made of the user's
/// token alone, so the dereference that it implies is located at the field.
#[doc(hidden)]
#[macro_export]
macro_rules! __ports_lines {
    ($($field:ident)*) => {{
        fn __lines() -> ::std::vec::Vec<$crate::ports_support::Line> {
            $(use $crate::ports_support::HERE as $field;)*
            struct Lines {
                $($field: $crate::ports_support::Line,)*
            }
            let __found = Lines { $($field),* };
            [$(__found.$field),*].into()
        }
        __lines()
    }};
}

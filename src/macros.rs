//! Macros for the rest of the crate.

/// Makes an [`Error`](crate::Error) of a kind from a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)*) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)*))
    };
}

/// Returns an [`Error`](crate::Error) of a kind.
macro_rules! bail {
    ($($arguments:tt)*) => {
        return Err(error!($($arguments)*))
    };
}

/// Calls a macro with a name and an index for each field, for tuples of up to twelve fields.
macro_rules! for_each_tuple {
    ($each:ident) => {
        for_each_tuple!($each [] A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11);
    };
    ($each:ident [$($done:tt)*]) => {
        $each!($($done)*);
    };
    ($each:ident [$($done:tt)*] $name:ident $index:tt $($rest:tt)*) => {
        $each!($($done)*);
        for_each_tuple!($each [$($done)* $name $index] $($rest)*);
    };
}

//! The types that ONNX values have, as known at run time.

use std::fmt;

macro_rules! element_types {
    ($($variant:ident = $id:literal, $name:literal, $rust:literal, $bits:literal;)*) => {
        /// The type of a tensor's elements.
        ///
        /// ```
        /// use onnx_lift::ElementType;
        ///
        /// assert_eq!(ElementType::from_id(10), Some(ElementType::F16));
        /// assert_eq!(ElementType::from_name("int4").map(ElementType::bits), Some(4));
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum ElementType {
            $(#[doc = concat!("ONNX's `", $name, "`.")] $variant = $id,)*
        }

        impl ElementType {
            /// Every element type, in the order of their ids.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name in ONNX's operator schemas, such as `float` or `int64`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The Rust type that stands for it, such as `f32` or `i64`.
            pub const fn rust_name(self) -> &'static str {
                match self { $(Self::$variant => $rust,)* }
            }

            /// The size of one element; 0 for strings, which have no fixed size.
            pub const fn bits(self) -> usize {
                match self { $(Self::$variant => $bits,)* }
            }
        }
    };
}

element_types! {
    F32 = 1, "float", "f32", 32;
    U8 = 2, "uint8", "u8", 8;
    I8 = 3, "int8", "i8", 8;
    U16 = 4, "uint16", "u16", 16;
    I16 = 5, "int16", "i16", 16;
    I32 = 6, "int32", "i32", 32;
    I64 = 7, "int64", "i64", 64;
    String = 8, "string", "String", 0;
    Bool = 9, "bool", "bool", 8;
    F16 = 10, "float16", "f16", 16;
    F64 = 11, "double", "f64", 64;
    U32 = 12, "uint32", "u32", 32;
    U64 = 13, "uint64", "u64", 64;
    Complex64 = 14, "complex64", "Complex64", 64;
    Complex128 = 15, "complex128", "Complex128", 128;
    Bf16 = 16, "bfloat16", "bf16", 16;
    F8E4M3Fn = 17, "float8e4m3fn", "F8E4M3Fn", 8;
    F8E4M3Fnuz = 18, "float8e4m3fnuz", "F8E4M3Fnuz", 8;
    F8E5M2 = 19, "float8e5m2", "F8E5M2", 8;
    F8E5M2Fnuz = 20, "float8e5m2fnuz", "F8E5M2Fnuz", 8;
    U4 = 21, "uint4", "U4", 4;
    I4 = 22, "int4", "I4", 4;
    F4E2M1 = 23, "float4e2m1", "F4E2M1", 4;
    F8E8M0 = 24, "float8e8m0", "F8E8M0", 8;
    U2 = 25, "uint2", "U2", 2;
    I2 = 26, "int2", "I2", 2;
    F6E2M3 = 27, "float6e2m3", "F6E2M3", 6;
    F6E3M2 = 28, "float6e3m2", "F6E3M2", 6;
}

impl ElementType {
    /// The number that stands for it in an ONNX file.
    pub const fn id(self) -> i32 {
        self as i32
    }

    /// The type with this ONNX id.
    pub fn from_id(id: i64) -> Option<Self> {
        Self::ALL.get(usize::try_from(id).ok()?.checked_sub(1)?).copied()
    }

    /// The type with this ONNX or Rust name, in any case.
    pub fn from_name(name: &str) -> Option<Self> {
        let matches = |known: &str| known.eq_ignore_ascii_case(name);
        Self::ALL.iter().copied().find(|element| matches(element.name()) || matches(element.rust_name()))
    }

    /// Whether the elements are real floating-point numbers.
    pub fn is_float(self) -> bool {
        self == Self::F64 || self.name().contains("float")
    }

    /// The bytes that a tensor of this shape takes, with elements under 8 bits packed. `None` on overflow.
    pub fn byte_size(self, shape: &[usize]) -> Option<usize> {
        let bits = element_count(shape)? as u128 * self.bits() as u128;
        isize::try_from(bits.div_ceil(8)).ok().map(isize::unsigned_abs)
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.rust_name())
    }
}

/// The number of elements in a shape; `None` if the dimensions other than 0 overflow when multiplied.
pub(crate) fn element_count(shape: &[usize]) -> Option<usize> {
    let count = shape.iter().try_fold(1_isize, |count, &dim| count.checked_mul(dim.max(1).try_into().ok()?))?;
    Some(if shape.contains(&0) { 0 } else { count.unsigned_abs() })
}

/// The type of a value in a graph, without its shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ValueType {
    /// A dense tensor.
    Tensor(ElementType),
    /// A sparse tensor.
    Sparse(ElementType),
    /// A list of values of one type.
    Sequence(Box<ValueType>),
    /// A value that may be absent.
    Optional(Box<ValueType>),
    /// A map from keys of the first type.
    Map(ElementType, Box<ValueType>),
}

impl ValueType {
    /// Reads the spelling that `Display` gives, such as `seq(map(string,float))`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let Some((outer, inner)) = text.strip_suffix(')').and_then(|text| text.split_once('(')) else {
            return ElementType::from_name(text).map(Self::Tensor);
        };
        Some(match outer {
            "sparse_tensor" => Self::Sparse(ElementType::from_name(inner)?),
            "seq" => Self::Sequence(Box::new(Self::parse(inner)?)),
            "optional" => Self::Optional(Box::new(Self::parse(inner)?)),
            "map" => {
                let (key, value) = inner.split_once(',')?;
                Self::Map(ElementType::from_name(key)?, Box::new(Self::parse(value)?))
            }
            _ => return None,
        })
    }

    pub(crate) fn tensor_element(&self) -> Option<ElementType> {
        if let Self::Tensor(element) = self { Some(*element) } else { None }
    }

    /// The type argument of a `Value` of this type.
    pub(crate) fn rust_name(&self) -> String {
        match self {
            Self::Tensor(element) => element.rust_name().into(),
            Self::Sparse(element) => format!("Sparse<{element}>"),
            Self::Sequence(item) => format!("Seq<{}>", item.rust_name()),
            Self::Optional(item) => format!("Opt<{}>", item.rust_name()),
            Self::Map(key, value) => format!("Map<{key}, {}>", value.rust_name()),
        }
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(element) => write!(f, "{element}"),
            Self::Sparse(element) => write!(f, "sparse_tensor({element})"),
            Self::Sequence(item) => write!(f, "seq({item})"),
            Self::Optional(item) => write!(f, "optional({item})"),
            Self::Map(key, value) => write!(f, "map({key},{value})"),
        }
    }
}

//! The program tree: a source file with every choice made, ready to print.

pub(crate) struct Program {
    /// The modules of `onnx_lift` that the program uses, as they stand in the `use` list.
    pub imports: Vec<String>,
    pub origin: Expr,
    pub items: Vec<Item>,
    pub assumptions: Vec<Expr>,
    pub aliases: Vec<Alias>,
}

/// A weight that the source loads by another name than the model's.
pub(crate) struct Alias {
    pub key: String,
    pub original: String,
}

pub(crate) enum Item {
    Constant { name: String, kind: String, value: Expr },
    Struct(StructItem),
    Newtype { name: String, kind: String },
    Impl { header: Expr, constants: Vec<&'static str>, functions: Vec<FnItem> },
    Function(FnItem),
    Macro(Line),
}

/// A part of a macro's call.
pub(crate) enum Line {
    Blank,
    Entry(Expr),
    /// A head, with lines in braces after it.
    Block(Expr, Vec<Line>),
}

pub(crate) struct StructItem {
    pub name: String,
    pub is_copy: bool,
    pub fields: Vec<StructField>,
}

pub(crate) struct StructField {
    pub name: String,
    pub kind: Expr,
}

pub(crate) struct FnItem {
    /// One line of plain characters.
    pub doc: Option<String>,
    pub is_public: bool,
    pub name: String,
    /// The parameters include `&self`.
    pub params: Vec<Expr>,
    pub result: Option<Expr>,
    pub body: Braces,
}

/// Statements in braces, with the expression that they end in.
#[derive(Clone)]
pub(crate) struct Braces {
    pub statements: Vec<Stmt>,
    pub result: Option<Box<Expr>>,
}

#[derive(Clone)]
pub(crate) enum Stmt {
    Let(Expr, Expr),
    Assign(Expr, Expr),
    Do(Expr),
    For(Expr, Expr, Braces),
}

/// An expression, a pattern or a type.
#[derive(Clone)]
pub(crate) enum Expr {
    /// An identifier.
    Name(String),
    /// Rust that the lifter itself has spelled: a path, a type or a number. Never text from a model.
    Code(String),
    /// A string literal.
    Text(String),
    /// Tokens side by side, as in `&x`, `x?`, `x: T`, `0..n` and `Vec<T>`.
    Row(Vec<Expr>),
    Binary(Box<Expr>, char, Box<Expr>),
    Negated(Box<Expr>),
    Call(Box<Expr>, Vec<Expr>),
    Member(Box<Expr>, Box<Expr>),
    Tuple(Vec<Expr>),
    Array(Vec<Expr>),
    /// A field without a name stands as it is, as `..rest` does.
    Struct(String, Vec<(String, Expr)>),
    Closure(Vec<Expr>, Braces),
    If(Box<Expr>, Braces, Braces),
}

pub(crate) fn code(text: impl ToString) -> Expr {
    Expr::Code(text.to_string())
}

pub(crate) fn name(name: &str) -> Expr {
    Expr::Name(name.into())
}

/// What always takes lines of its own counts as this many characters, which is more than a line holds.
const OVER_A_LINE: usize = 100;

impl Item {
    pub fn functions(&self) -> &[FnItem] {
        match self {
            Self::Impl { functions, .. } => functions,
            Self::Function(function) => std::slice::from_ref(function),
            Self::Constant { .. } | Self::Struct(_) | Self::Newtype { .. } | Self::Macro(_) => &[],
        }
    }
}

impl Expr {
    pub fn call(self, arguments: Vec<Self>) -> Self {
        Self::Call(Box::new(self), arguments)
    }

    pub fn member(self, name: Self) -> Self {
        Self::Member(Box::new(self), Box::new(name))
    }

    pub fn method(self, name: impl ToString, arguments: Vec<Self>) -> Self {
        self.member(code(name)).call(arguments)
    }

    pub fn index(self, index: Self) -> Self {
        Self::Row(vec![self, Self::Array(vec![index])])
    }

    pub fn after(self, prefix: &str) -> Self {
        Self::Row(vec![code(prefix), self])
    }

    pub fn before(self, suffix: &str) -> Self {
        Self::Row(vec![self, code(suffix)])
    }

    pub fn typed(self, kind: Self) -> Self {
        Self::Row(vec![self, code(": "), kind])
    }

    pub fn vec_of(items: Vec<Self>) -> Self {
        if items.is_empty() { code("Vec::new").call(items) } else { Self::Array(items).after("vec!") }
    }

    /// One item as itself, and any other number as a tuple.
    pub fn one_or_tuple(mut items: Vec<Self>) -> Self {
        if items.len() == 1 { items.remove(0) } else { Self::Tuple(items) }
    }

    /// Whether an identifier stands in the expression.
    pub fn mentions(&self, wanted: &str) -> bool {
        let any = |items: &[Self]| items.iter().any(|item| item.mentions(wanted));
        match self {
            Self::Name(name) => name == wanted,
            Self::Code(_) | Self::Text(_) => false,
            Self::Row(items) | Self::Tuple(items) | Self::Array(items) => any(items),
            Self::Binary(left, _, right) => left.mentions(wanted) || right.mentions(wanted),
            Self::Negated(inner) | Self::Member(inner, _) => inner.mentions(wanted),
            Self::Call(callee, arguments) => callee.mentions(wanted) || any(arguments),
            Self::Struct(_, fields) => fields.iter().any(|(_, value)| value.mentions(wanted)),
            Self::Closure(_, body) => body.mentions(wanted),
            Self::If(condition, then, otherwise) => {
                condition.mentions(wanted) || then.mentions(wanted) || otherwise.mentions(wanted)
            }
        }
    }

    /// About how many characters the expression takes on one line.
    pub fn width(&self) -> usize {
        let total = |items: &[Self]| items.iter().map(Self::width).sum::<usize>();
        // Each item brings a comma and a space, or the brackets.
        let listed = |items: &[Self]| total(items) + 2 * items.len().max(1);
        match self {
            Self::Name(text) | Self::Code(text) => text.len(),
            Self::Text(text) => text.len() + 2,
            Self::Row(parts) => total(parts),
            Self::Binary(left, _, right) => left.width() + " + ".len() + right.width(),
            Self::Negated(operand) => 1 + operand.width(),
            Self::Call(callee, arguments) => callee.width() + listed(arguments),
            Self::Member(owner, name) => owner.width() + 1 + name.width(),
            Self::Tuple(items) | Self::Array(items) => listed(items),
            Self::Struct(name, fields) => {
                let field = |(name, value): &(String, Self)| name.len() + ": , ".len() + value.width();
                name.len() + " {}".len() + fields.iter().map(field).sum::<usize>()
            }
            Self::If(condition, then, otherwise) => {
                "if  {  } else {  }".len() + condition.width() + then.width() + otherwise.width()
            }
            Self::Closure(params, body) => {
                "||  ".len() + total(params) + OVER_A_LINE * body.statements.len() + body.width()
            }
        }
    }
}

impl Stmt {
    fn width(&self) -> usize {
        match self {
            Self::Let(left, right) | Self::Assign(left, right) => left.width() + right.width(),
            Self::Do(action) => action.width(),
            Self::For(pattern, items, body) => pattern.width() + items.width() + body.width(),
        }
    }
}

impl Braces {
    pub fn of(result: Expr) -> Self {
        Self { statements: Vec::new(), result: Some(Box::new(result)) }
    }

    pub fn mentions(&self, wanted: &str) -> bool {
        let in_statement = |statement: &Stmt| match statement {
            Stmt::Let(_, value) | Stmt::Assign(_, value) | Stmt::Do(value) => value.mentions(wanted),
            Stmt::For(_, items, body) => items.mentions(wanted) || body.mentions(wanted),
        };
        self.statements.iter().any(in_statement) || self.result.as_ref().is_some_and(|result| result.mentions(wanted))
    }

    fn width(&self) -> usize {
        self.statements.iter().map(Stmt::width).sum::<usize>() + self.result.as_deref().map_or(0, Expr::width)
    }
}

//! Reprints a source so that layout, line endings and plain comments make no difference.

use quote::ToTokens;
use syn::{
    Expr, ExprClosure, Item, Stmt, UseGroup,
    visit_mut::{self, VisitMut},
};

/// The source in one fixed layout, unless it is not Rust.
pub(crate) fn normalized(source: &str) -> crate::Result<Option<String>> {
    super::with_deep_stack(|| reprinted(source).ok())
}

fn reprinted(source: &str) -> syn::Result<String> {
    // Like rustc, this reads CRLF as LF, inside literals and doc comments too. `syn` skips a BOM.
    let mut file = syn::parse_file(&source.replace("\r\n", "\n"))?;
    Normalizer.visit_file_mut(&mut file);
    file.items.sort_by_cached_key(|item| match item {
        Item::Use(import) => (false, import.to_token_stream().to_string()),
        _ => (true, String::new()),
    });
    Ok(prettyplease::unparse(&file))
}

/// Undoes the changes to tokens that rustfmt makes.
struct Normalizer;

impl VisitMut for Normalizer {
    fn visit_use_group_mut(&mut self, group: &mut UseGroup) {
        visit_mut::visit_use_group_mut(self, group);
        let mut items: Vec<_> = std::mem::take(&mut group.items).into_iter().collect();
        items.sort_by_cached_key(|item| item.to_token_stream().to_string());
        group.items = items.into_iter().collect();
    }

    fn visit_expr_closure_mut(&mut self, closure: &mut ExprClosure) {
        if let Expr::Block(body) = &*closure.body
            && let [Stmt::Expr(only, None)] = &body.block.stmts[..]
        {
            *closure.body = only.clone();
        }
        visit_mut::visit_expr_closure_mut(self, closure);
    }

    /// Macro bodies are plain tokens, so `vec![..]` is normalised as the array inside it.
    fn visit_macro_mut(&mut self, call: &mut syn::Macro) {
        let tokens = &call.tokens;
        if let Ok(mut array) = syn::parse2::<syn::ExprArray>(quote::quote!([#tokens])) {
            self.visit_expr_array_mut(&mut array);
            let items = array.elems.iter();
            call.tokens = quote::quote!(#(#items),*);
        }
    }
}

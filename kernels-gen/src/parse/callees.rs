//! Which ops and helpers a function calls.

use std::collections::BTreeMap;
use std::rc::Rc;

use syn::visit::{self, Visit};

use super::{BodyMacro, Definition, builtin_type, ungrouped};

/// The bare names that always mean a construct of the language.
const BUILT_IN: &[&str] = &[
    "tensor",
    "sum",
    "prod",
    "mean",
    "max",
    "min",
    "argmax",
    "argmin",
    "any",
    "all",
    "count",
    "wrap",
    "filter",
    "argsort",
    "argsort_desc",
    "top_k",
    "bottom_k",
    "cumsum",
    "scan",
    "scatter",
    "scatter_add",
    "scatter_max",
    "scatter_min",
    "stop_grad",
    "Some",
];

/// The definitions that a function's calls mean, by [`path_key`].
#[derive(Clone, Default)]
pub struct Callees(pub BTreeMap<String, Rc<Callee>>);

/// A definition, with the callees that its own calls mean where it was written.
pub struct Callee {
    pub definition: Definition,
    pub callees: Callees,
}

/// A path as text, without its generic arguments.
pub fn path_key(path: &syn::Path) -> String {
    let names: Vec<_> = path.segments.iter().map(|segment| segment.ident.to_string()).collect();
    let root = if path.leading_colon.is_some() { "::" } else { "" };
    format!("{root}{}", names.join("::"))
}

impl Callees {
    pub fn get(&self, path: &syn::Path) -> Option<&Rc<Callee>> {
        self.0.get(&path_key(path))
    }

    /// Whether a bare name always means a construct of the language.
    pub fn is_built_in(name: &str) -> bool {
        BUILT_IN.contains(&name)
    }
}

/// The paths, each once, whose definitions the checker will ask for.
pub fn called_paths(definition: &Definition) -> Vec<syn::Path> {
    let params = definition.params.iter().map(|param| param.name.clone());
    let own = definition.name().clone();
    let mut finder = Finder { locals: params.chain([own]).collect(), paths: Vec::new() };
    finder.visit_signature(&definition.item.sig);
    finder.visit_block(&definition.item.block);
    if let Some(path) = definition.gradient.as_ref().filter(|it| !it.is_ident(definition.name())) {
        finder.record(path);
    }
    finder.paths
}

struct Finder {
    locals: Vec<syn::Ident>,
    paths: Vec<syn::Path>,
}

impl Finder {
    fn record(&mut self, path: &syn::Path) {
        if !self.paths.iter().any(|known| path_key(known) == path_key(path)) {
            let mut path = path.clone();
            path.segments.iter_mut().for_each(|it| it.arguments = syn::PathArguments::None);
            self.paths.push(path);
        }
    }

    fn may_be_callee(&self, path: &syn::Path) -> bool {
        let names: Vec<_> = path.segments.iter().map(|segment| &segment.ident).collect();
        let is_type = |name: &syn::Ident| {
            builtin_type(name).is_some() || name.to_string().starts_with(char::is_uppercase)
        };
        match names.as_slice() {
            [name] => {
                !(Callees::is_built_in(&name.to_string())
                    || is_type(name)
                    || self.locals.contains(name))
            }
            [first, .., _] => {
                let is_known = ["op", "std", "core", "alloc"].iter().any(|root| first == root);
                !is_known && !names.iter().any(|name| is_type(name))
            }
            [] => false,
        }
    }

    fn scoped(&mut self, walk: impl FnOnce(&mut Self)) {
        let outer = self.locals.len();
        walk(self);
        self.locals.truncate(outer);
    }
}

impl Visit<'_> for Finder {
    fn visit_expr_call(&mut self, call: &syn::ExprCall) {
        if let syn::Expr::Path(callee) = ungrouped(&call.func)
            && callee.qself.is_none()
            && self.may_be_callee(&callee.path)
        {
            self.record(&callee.path);
        }
        visit::visit_expr_call(self, call);
    }

    fn visit_block(&mut self, block: &syn::Block) {
        self.scoped(|this| visit::visit_block(this, block));
    }

    fn visit_expr_closure(&mut self, closure: &syn::ExprClosure) {
        self.scoped(|this| visit::visit_expr_closure(this, closure));
    }

    fn visit_expr_for_loop(&mut self, each: &syn::ExprForLoop) {
        self.visit_expr(&each.expr);
        self.scoped(|this| {
            this.visit_pat(&each.pat);
            this.visit_block(&each.body);
        });
    }

    fn visit_expr_if(&mut self, branch: &syn::ExprIf) {
        self.scoped(|this| {
            this.visit_expr(&branch.cond);
            this.visit_block(&branch.then_branch);
        });
        branch.else_branch.iter().for_each(|(_, otherwise)| self.visit_expr(otherwise));
    }

    fn visit_arm(&mut self, arm: &syn::Arm) {
        self.scoped(|this| visit::visit_arm(this, arm));
    }

    fn visit_expr_while(&mut self, each: &syn::ExprWhile) {
        self.scoped(|this| visit::visit_expr_while(this, each));
    }

    fn visit_expr_let(&mut self, opening: &syn::ExprLet) {
        self.visit_expr(&opening.expr);
        self.visit_pat(&opening.pat);
    }

    // The value comes first, since `let softmax = softmax(..)` calls the op.
    fn visit_local(&mut self, local: &syn::Local) {
        local.init.iter().for_each(|init| self.visit_local_init(init));
        self.visit_pat(&local.pat);
    }

    fn visit_pat_ident(&mut self, binding: &syn::PatIdent) {
        self.locals.push(binding.ident.clone());
        visit::visit_pat_ident(self, binding);
    }

    // The checker refuses a nested function in its own words.
    fn visit_item_fn(&mut self, item: &syn::ItemFn) {
        self.locals.push(item.sig.ident.clone());
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        if let Ok(parsed) = BodyMacro::parse(call) {
            parsed.expressions().into_iter().for_each(|expr| self.visit_expr(expr));
        }
    }
}

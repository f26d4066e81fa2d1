//! What a condition can see of the arguments, found by reading its syntax tree.

use cel::{
    IdedExpr,
    common::ast::{Expr, LiteralValue, operators},
};
use config::Condition;
use foldhash::HashSet;
use mcp::json::{fold_case, hash_bit, name_hash};

use crate::number::EXACT_LIMIT;

#[derive(Debug, Default)]
pub(super) struct ArgumentUsage {
    /// Whether it uses `args` at all.
    pub arguments: bool,
    /// Whether it uses `args` other than to pick a member by a fixed name.
    pub all_arguments: bool,
    pub loops: bool,
    /// Whether a large integer could be rounded on its way to a comparison.
    pub rounds: bool,
    /// Everything that it may use as a member's name.
    names: HashSet<String>,
    folded_names: HashSet<String>,
    /// A bit for the hash of each folded name, which rules out most of the names in large arguments.
    folded_hashes: u128,
}

impl ArgumentUsage {
    pub fn of(expression: &mut IdedExpr) -> Self {
        let mut usage = Self::default();
        usage.visit(expression, false);
        usage
    }

    pub fn mentions(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    /// Whether `name` is a mentioned one in another letter case.
    pub fn is_other_case(&self, name: &str) -> bool {
        self.folded_names.contains(&*fold_case(name)) && !self.mentions(name)
    }

    /// False if no ASCII name with this [`name_hash`] is mentioned, in any letter case.
    pub fn may_mention(&self, hash: u16) -> bool {
        self.folded_hashes & hash_bit(hash) != 0
    }

    fn mention(&mut self, name: &str) {
        self.names.insert(name.to_owned());
        self.folded_hashes |= hash_bit(name_hash(fold_case(name).as_bytes()));
        self.folded_names.insert(fold_case(name).into_owned());
    }

    /// `naming` holds where a string may serve as a member's name. In `args.kind == "Issue"` it does not.
    fn visit(&mut self, expression: &mut IdedExpr, naming: bool) {
        let mut naming = naming;
        match &mut expression.expr {
            Expr::Ident(name) if is_args(name) => {
                self.arguments = true;
                self.all_arguments = true;
            }
            Expr::Literal(LiteralValue::String(text)) if naming => self.mention(text.inner()),
            Expr::Literal(LiteralValue::Double(double)) => self.rounds |= double.inner().abs() >= EXACT_LIMIT as f64,
            Expr::Select(select) => {
                self.mention(&select.field);
                return self.visit_container(&mut select.operand, naming);
            }
            Expr::Call(call) => match (call.func_name.as_str(), &mut call.args[..]) {
                (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [container, name])
                | (operators::IN, [name, container]) => {
                    self.visit(name, true);
                    return match name.expr {
                        Expr::Literal(_) => self.visit_container(container, naming),
                        _ => self.visit(container, naming),
                    };
                }
                (function, _) => self.rounds |= function.trim_start_matches('.') == "double",
            },
            Expr::Comprehension(_) => {
                self.loops = true;
                naming = true;
            }
            Expr::Map(_) => naming = true,
            _ => {}
        }
        Condition::children(expression).into_iter().for_each(|child| self.visit(child, naming));
    }

    /// Visits an expression of which one member is picked by a fixed name.
    fn visit_container(&mut self, container: &mut IdedExpr, naming: bool) {
        match &container.expr {
            Expr::Ident(name) if is_args(name) => self.arguments = true,
            _ => self.visit(container, naming),
        }
    }
}

fn is_args(name: &str) -> bool {
    name.trim_start_matches('.') == "args"
}

//! A route's `when`.

use centrifuge_schemas::parse::Invalid;
use minijinja::Value;
use minijinja::machinery::ast::{BinOpKind, Expr, UnaryOpKind};

use super::escape::Escape;
use super::template::{self, Template};

pub struct Condition {
    /// It gives some text only where the expression is true.
    pub template: Template,
    logic: Logic,
}

/// The same expression, taken apart so that a part may be unknown.
enum Logic {
    Part(Box<Template>),
    Not(Box<Logic>),
    /// `and`, which one false side decides, or `or`, which one true side does.
    Both {
        decisive: bool,
        sides: Box<[Logic; 2]>,
    },
}

impl Condition {
    pub fn new(expression: &str, variables: &[&'static str]) -> Result<Self, Invalid> {
        let expression = expression.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")).unwrap_or(expression);
        let (source, parsed) = template::parse_expression(expression)
            .map_err(|Invalid(cause)| Invalid(cause + "; a condition is like `value.a == 'x' and not value.b`"))?;
        let template = Template::new(&format!("{{% if ({expression}) %}}true{{% endif %}}"), Escape::Plain, variables)?;
        Ok(Self { logic: Logic::new(&template, source, &parsed), template })
    }

    pub fn is_true(&self, variables: &Value) -> Result<bool, Invalid> {
        Ok(!self.template.fill(variables)?.is_empty())
    }

    /// Whether it could be true, whatever the unknown values are.
    pub fn may_be_true(&self, variables: &Value) -> Result<bool, Invalid> {
        Ok(self.logic.truth(variables)?.unwrap_or(true))
    }
}

impl Logic {
    fn new(whole: &Template, source: &'static str, expression: &Expr<'static>) -> Self {
        match expression {
            Expr::UnaryOp(it) if matches!(it.op, UnaryOpKind::Not) => {
                Self::Not(Self::new(whole, source, &it.expr).into())
            }
            Expr::BinOp(it) if matches!(it.op, BinOpKind::ScAnd | BinOpKind::ScOr) => Self::Both {
                decisive: matches!(it.op, BinOpKind::ScOr),
                sides: [&it.left, &it.right].map(|side| Self::new(whole, source, side)).into(),
            },
            _ => Self::Part(whole.part(source, expression).into()),
        }
    }

    /// `None` if it is unknown, as with SQL's null.
    fn truth(&self, variables: &Value) -> Result<Option<bool>, Invalid> {
        Ok(match self {
            Self::Part(part) => part.truth(variables)?,
            Self::Not(inner) => inner.truth(variables)?.map(|truth| !truth),
            Self::Both { decisive, sides } => match sides[0].truth(variables)? {
                Some(left) if left == *decisive => Some(left),
                left => sides[1].truth(variables)?.filter(|right| right == decisive || left.is_some()),
            },
        })
    }
}

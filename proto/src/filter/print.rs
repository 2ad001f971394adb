//! Writes a filter as text that reads back as the same filter. Names and values are always quoted
//! well enough to stay names and values.

use std::fmt::{self, Display, Formatter};

use super::{Comparison, Filter, token::is_bare_name};
use crate::model::Value;

impl Display for Filter {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Compare(name, comparison, value) => {
                write!(f, "{} {comparison} {}", quoted(name), literal(value))
            }
            Self::In(name, values) => {
                write!(f, "{} in ({})", quoted(name), joined(values, ", ", literal))
            }
            Self::Exists(name) => write!(f, "exists {}", quoted(name)),
            Self::And(all) if all.is_empty() => f.write_str("true"),
            Self::Or(any) if any.is_empty() => f.write_str("false"),
            Self::And(all) => joined(all, " and ", |part| self.operand(part)).fmt(f),
            Self::Or(any) => joined(any, " or ", |part| self.operand(part)).fmt(f),
            Self::Not(filter) => write!(f, "not {}", self.operand(filter)),
        }
    }
}

impl Filter {
    /// One of this filter's parts, in brackets unless it binds more tightly.
    fn operand(&self, part: &Filter) -> impl Display {
        let bracketed = match (self, part) {
            (Self::Or(_), Self::And(_)) => false,
            (_, Self::And(parts) | Self::Or(parts)) => !parts.is_empty(),
            _ => false,
        };
        fmt::from_fn(move |f| {
            if bracketed {
                write!(f, "({part})")
            } else {
                part.fmt(f)
            }
        })
    }
}

impl Display for Comparison {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Eq => "=",
            Self::Ne => "!=",
            Self::Lt => "<",
            Self::Le => "<=",
            Self::Gt => ">",
            Self::Ge => ">=",
        })
    }
}

fn joined<'a, T, D: Display>(
    items: &'a [T],
    separator: &str,
    show: impl Fn(&'a T) -> D,
) -> impl Display {
    fmt::from_fn(move |f| {
        let separators = std::iter::once("").chain(std::iter::repeat(separator));
        separators
            .zip(items)
            .try_for_each(|(separator, item)| write!(f, "{separator}{}", show(item)))
    })
}

fn quoted(name: &str) -> impl Display {
    fmt::from_fn(move |f| {
        if is_bare_name(name) {
            f.write_str(name)
        } else {
            write!(f, "\"{}\"", name.replace('"', "\"\""))
        }
    })
}

fn literal(value: &Value) -> impl Display {
    fmt::from_fn(move |f| match value {
        Value::Text(text) => write!(f, "'{}'", text.replace('\'', "''")),
        _ => value.as_ref().fmt(f),
    })
}

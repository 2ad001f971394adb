//! Builds filters from values, so that no caller has to quote text.

use std::ops::Not;

use super::{Comparison, Filter};
use crate::model::Value;

/// The attribute that a condition is about.
#[derive(Clone, Debug)]
pub struct Attr(String);

/// Starts a condition, as in `attr("seats").ge(4)`.
pub fn attr(name: impl Into<String>) -> Attr {
    Attr(name.into())
}

impl Attr {
    pub fn eq(self, value: impl Into<Value>) -> Filter {
        Filter::Compare(self.0, Comparison::Eq, value.into())
    }

    /// An object that lacks the attribute does not pass.
    pub fn ne(self, value: impl Into<Value>) -> Filter {
        Filter::Compare(self.0, Comparison::Ne, value.into())
    }

    pub fn lt(self, value: impl Into<Value>) -> Filter {
        Filter::Compare(self.0, Comparison::Lt, value.into())
    }

    pub fn le(self, value: impl Into<Value>) -> Filter {
        Filter::Compare(self.0, Comparison::Le, value.into())
    }

    pub fn gt(self, value: impl Into<Value>) -> Filter {
        Filter::Compare(self.0, Comparison::Gt, value.into())
    }

    pub fn ge(self, value: impl Into<Value>) -> Filter {
        Filter::Compare(self.0, Comparison::Ge, value.into())
    }

    pub fn is_in(self, values: impl IntoIterator<Item = impl Into<Value>>) -> Filter {
        Filter::In(self.0, values.into_iter().map(Into::into).collect())
    }

    pub fn exists(self) -> Filter {
        Filter::Exists(self.0)
    }
}

impl Filter {
    pub fn and(self, other: Filter) -> Filter {
        let mut all = if let Filter::And(all) = self {
            all
        } else {
            vec![self]
        };
        all.push(other);
        Filter::And(all)
    }

    pub fn or(self, other: Filter) -> Filter {
        let mut any = if let Filter::Or(any) = self {
            any
        } else {
            vec![self]
        };
        any.push(other);
        Filter::Or(any)
    }
}

impl Not for Filter {
    type Output = Filter;

    fn not(self) -> Filter {
        Filter::Not(Box::new(self))
    }
}

//! Conditions on an object's attributes.
//!
//! A comparison with an attribute that the object lacks is false, `!=` too. Values of different
//! types are unequal and unordered. `not` is plain negation.
//!
//! People write a filter as text, and programs build one with [`attr`]:
//!
//! ```
//! use nearby_proto::filter::{Filter, attr};
//!
//! let built = attr("status").eq("free").and(attr("seats").ge(4));
//! assert_eq!("status = 'free' and seats >= 4".parse::<Filter>(), Ok(built));
//! ```

mod build;
mod parse;
mod print;
#[cfg(test)]
mod tests;
mod token;

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

pub use self::build::{Attr, attr};
use crate::model::{Attributes, Value};

/// A condition on attributes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Filter {
    Compare(String, Comparison, Value),
    In(String, Vec<Value>),
    Exists(String),
    And(Vec<Filter>),
    Or(Vec<Filter>),
    Not(Box<Filter>),
}

/// How an attribute must relate to a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl Filter {
    /// Whether an object with these attributes passes.
    pub fn passes(&self, attributes: &Attributes) -> bool {
        match self {
            Self::Compare(name, comparison, value) => attributes
                .get(name)
                .is_some_and(|held| comparison.holds(held.compare(value.as_ref()))),
            Self::In(name, values) => attributes
                .get(name)
                .is_some_and(|held| values.iter().any(|value| held == value.as_ref())),
            Self::Exists(name) => attributes.get(name).is_some(),
            Self::And(all) => all.iter().all(|filter| filter.passes(attributes)),
            Self::Or(any) => any.iter().any(|filter| filter.passes(attributes)),
            Self::Not(filter) => !filter.passes(attributes),
        }
    }

    /// The most comparisons that it makes for one object.
    pub fn comparisons(&self) -> usize {
        match self {
            Self::Compare(..) | Self::Exists(_) => 1,
            Self::In(_, values) => values.len(),
            Self::And(terms) | Self::Or(terms) => terms.iter().map(Self::comparisons).sum(),
            Self::Not(filter) => filter.comparisons(),
        }
    }
}

impl Comparison {
    fn holds(self, order: Option<Ordering>) -> bool {
        match self {
            Self::Eq => order.is_some_and(Ordering::is_eq),
            Self::Ne => order.is_none_or(Ordering::is_ne),
            Self::Lt => order.is_some_and(Ordering::is_lt),
            Self::Le => order.is_some_and(Ordering::is_le),
            Self::Gt => order.is_some_and(Ordering::is_gt),
            Self::Ge => order.is_some_and(Ordering::is_ge),
        }
    }
}

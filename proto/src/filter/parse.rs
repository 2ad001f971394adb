//! Reads a filter from text.
//!
//! ```text
//! any       = all { "or" all }
//! all       = term { "and" term }
//! term      = "not" term | "(" any ")" | "true" | "false" | "exists" ( name | "(" name ")" )
//!           | name ( comparison value | [ "not" ] ( "exists" | "in" "(" [ value { "," value } ] ")" ) )
//! name      = word | "quoted"
//! value     = 'text' | "text" | number | "true" | "false"
//! ```
//!
//! Keywords take any case. A quote inside quotes is doubled, as in SQL.

use std::{mem, str::FromStr};

use super::Filter;
use super::token::{Token, Tokens, is_bare_name};
use crate::model::limits::{
    FILTER_BYTES_MAX, FILTER_DEPTH_MAX, FILTER_TERMS_MAX, FILTER_VALUES_MAX,
};
use crate::model::{Error, Value};

impl FromStr for Filter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Filter, Error> {
        if text.len() > FILTER_BYTES_MAX {
            let message = format!(
                "the filter takes {} bytes; the limit is {FILTER_BYTES_MAX}",
                text.len()
            );
            return Err(Error::invalid("filter", message));
        }
        let mut parser = Parser {
            tokens: Tokens::new(text)?,
            terms: 0,
            values: 0,
        };
        let filter = parser.any(0)?;
        parser.expect(Token::End, "expected `and`, `or` or the end")?;
        Ok(filter)
    }
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    terms: usize,
    values: usize,
}

impl Parser<'_> {
    fn any(&mut self, depth: usize) -> Result<Filter, Error> {
        self.joined("or", Filter::Or, |parser| {
            parser.joined("and", Filter::And, |parser| parser.term(depth))
        })
    }

    fn joined(
        &mut self,
        keyword: &'static str,
        join: fn(Vec<Filter>) -> Filter,
        part: impl Fn(&mut Self) -> Result<Filter, Error>,
    ) -> Result<Filter, Error> {
        let mut parts = vec![part(self)?];
        while self.tokens.take(Token::Keyword(keyword))? {
            parts.push(part(self)?);
        }
        Ok(if parts.len() == 1 {
            parts.remove(0)
        } else {
            join(parts)
        })
    }

    fn term(&mut self, depth: usize) -> Result<Filter, Error> {
        self.terms += 1;
        if depth > FILTER_DEPTH_MAX {
            Err(self.tokens.error(format!(
                "the filter is nested more than {FILTER_DEPTH_MAX} deep"
            )))
        } else if self.terms > FILTER_TERMS_MAX {
            Err(self
                .tokens
                .error(format!("the filter has more than {FILTER_TERMS_MAX} terms")))
        } else if self.tokens.take(Token::Keyword("not"))? {
            Ok(!self.term(depth + 1)?)
        } else if self.tokens.take(Token::Symbol('('))? {
            let filter = self.any(depth + 1)?;
            self.expect(Token::Symbol(')'), "expected `and`, `or` or `)`")?;
            Ok(filter)
        } else if self.tokens.take(Token::Keyword("true"))? {
            Ok(Filter::And(Vec::new()))
        } else if self.tokens.take(Token::Keyword("false"))? {
            Ok(Filter::Or(Vec::new()))
        } else if self.tokens.take(Token::Keyword("exists"))? {
            let bracketed = self.tokens.take(Token::Symbol('('))?;
            let name = self.name()?;
            if bracketed {
                self.expect(Token::Symbol(')'), "expected `)`")?;
            }
            Ok(Filter::Exists(name))
        } else {
            self.condition()
        }
    }

    fn condition(&mut self) -> Result<Filter, Error> {
        let name = self.name()?;
        if let Token::Compare(comparison) = self.tokens.next {
            self.tokens.advance()?;
            return Ok(Filter::Compare(name, comparison, self.value()?));
        }
        let negated = self.tokens.take(Token::Keyword("not"))?;
        let filter = if self.tokens.take(Token::Keyword("exists"))? {
            Filter::Exists(name)
        } else {
            self.expect(
                Token::Keyword("in"),
                "expected =, !=, <, <=, >, >=, `in` or `exists`",
            )?;
            Filter::In(name, self.list()?)
        };
        Ok(if negated { !filter } else { filter })
    }

    fn list(&mut self) -> Result<Vec<Value>, Error> {
        self.expect(
            Token::Symbol('('),
            "expected a list, such as ('car', 'van')",
        )?;
        let mut values = Vec::new();
        while !self.tokens.take(Token::Symbol(')'))? {
            if !values.is_empty() {
                self.expect(Token::Symbol(','), "expected `,` or `)`")?;
            }
            values.push(self.value()?);
        }
        Ok(values)
    }

    fn name(&mut self) -> Result<String, Error> {
        let name = match &mut self.tokens.next {
            Token::Word(word) if is_bare_name(word) => (*word).to_owned(),
            Token::Quoted(name) => mem::take(name),
            Token::End => return Err(self.tokens.error("expected an attribute's name")),
            _ => {
                return Err(self
                    .tokens
                    .error("expected an attribute's name (put an unusual one in double quotes)"));
            }
        };
        self.tokens.advance()?;
        Ok(name)
    }

    fn value(&mut self) -> Result<Value, Error> {
        self.values += 1;
        if self.values > FILTER_VALUES_MAX {
            return Err(self.tokens.error(format!(
                "the filter has more than {FILTER_VALUES_MAX} values"
            )));
        }
        let value = match &mut self.tokens.next {
            Token::Text(text) | Token::Quoted(text) => Some(Value::Text(mem::take(text))),
            Token::Keyword("true") => Some(Value::Bool(true)),
            Token::Keyword("false") => Some(Value::Bool(false)),
            Token::Word(word) => word
                .parse()
                .ok()
                .filter(|number: &f64| number.is_finite())
                .map(Value::Number),
            _ => None,
        };
        let value = value.ok_or_else(|| {
            self.tokens
                .error("expected 'text' in quotes, a finite number, true or false")
        })?;
        self.tokens.advance()?;
        Ok(value)
    }

    fn expect(&mut self, token: Token, otherwise: &str) -> Result<(), Error> {
        if self.tokens.take(token)? {
            Ok(())
        } else {
            Err(self.tokens.error(otherwise))
        }
    }
}

//! Cuts a filter's text into tokens, and words the errors that point into it.

use std::fmt::Display;

use super::Comparison;
use crate::model::Error;

/// Words that must be quoted to name an attribute.
const KEYWORDS: [&str; 7] = ["and", "or", "not", "in", "exists", "true", "false"];

/// Longer symbols come first.
const COMPARISONS: [(&str, Comparison); 8] = [
    ("!=", Comparison::Ne),
    ("<>", Comparison::Ne),
    ("<=", Comparison::Le),
    (">=", Comparison::Ge),
    ("==", Comparison::Eq),
    ("=", Comparison::Eq),
    ("<", Comparison::Lt),
    (">", Comparison::Gt),
];

/// The characters that an error quotes on each side of its place.
const CONTEXT: usize = 24;

#[derive(Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// In lower case.
    Keyword(&'static str),
    /// A bare name or a number.
    Word(&'a str),
    /// In single quotes.
    Text(String),
    /// In double quotes: a name, or text where a value is due.
    Quoted(String),
    Compare(Comparison),
    Symbol(char),
    End,
}

pub(super) struct Tokens<'a> {
    text: &'a str,
    /// The token that has not been taken yet, and its bytes.
    pub next: Token<'a>,
    start: usize,
    end: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Result<Self, Error> {
        let mut tokens = Tokens {
            text,
            next: Token::End,
            start: 0,
            end: 0,
        };
        tokens.advance()?;
        Ok(tokens)
    }

    /// Takes the next token if it is this one.
    pub fn take(&mut self, token: Token) -> Result<bool, Error> {
        let found = self.next == token;
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    pub fn advance(&mut self) -> Result<(), Error> {
        let rest = self.text[self.end..].trim_start();
        self.start = self.text.len() - rest.len();
        let word = &rest[..rest.find(|c| !is_word(c)).unwrap_or(rest.len())];
        let comparison = COMPARISONS
            .iter()
            .find(|(symbol, _)| rest.starts_with(symbol));
        let (token, len) = match (rest.chars().next(), comparison) {
            (None, _) => (Token::End, 0),
            (_, Some((symbol, comparison))) => (Token::Compare(*comparison), symbol.len()),
            (Some(quote @ ('\'' | '"')), _) => {
                let (text, len) =
                    unquote(rest, quote).ok_or_else(|| self.error("this quote is never closed"))?;
                (
                    if quote == '"' {
                        Token::Quoted(text)
                    } else {
                        Token::Text(text)
                    },
                    len,
                )
            }
            (Some(symbol), _) if word.is_empty() => (Token::Symbol(symbol), symbol.len_utf8()),
            _ => (
                keyword(word).map_or(Token::Word(word), Token::Keyword),
                word.len(),
            ),
        };
        (self.next, self.end) = (token, self.start + len);
        Ok(())
    }

    /// An error at the next token, on one line so that every protocol can carry it.
    pub fn error(&self, message: impl Display) -> Error {
        let (before, after) = self.text.split_at(self.start);
        let column = before.chars().count();
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        let before: String = before
            .chars()
            .skip(column.saturating_sub(CONTEXT))
            .map(printable)
            .collect();
        let after: String = after.chars().take(CONTEXT).map(printable).collect();
        Error::invalid(
            "filter",
            format!(
                "{message}, at character {}: {before}<HERE>{after}",
                column + 1
            ),
        )
    }
}

/// The text inside the quotes that open `rest`, and the bytes that it takes with them. A doubled
/// quote stands for one.
fn unquote(rest: &str, quote: char) -> Option<(String, usize)> {
    let (mut text, mut len) = (String::new(), 0);
    loop {
        let (piece, after) = rest[len + 1..].split_once(quote)?;
        text.push_str(piece);
        len += piece.len() + 2;
        if !after.starts_with(quote) {
            return Some((text, len));
        }
        text.push(quote);
    }
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '.' | ':' | '-' | '+')
}

fn keyword(word: &str) -> Option<&'static str> {
    KEYWORDS
        .into_iter()
        .find(|keyword| keyword.eq_ignore_ascii_case(word))
}

/// Whether a name needs no quotes.
pub(super) fn is_bare_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(is_word)
        && keyword(name).is_none()
}

//! One segment of a layout: literal text and placeholders.

use std::collections::HashSet;
use std::fmt;

use super::date::{Dated, parse_date};
use crate::model::overlap;
use crate::rules::spelling;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Token {
    Literal(String),
    Choice(Vec<String>),
    Slug,
    Date,
    Year,
    Month,
    Day,
    Hour,
    Int,
    Text,
    File,
}

const PLACEHOLDERS: [(&str, Token, &str); 9] = [
    ("<slug>", Token::Slug, "lowercase letters, digits, _ and -, with a letter or digit first"),
    ("<date>", Token::Date, "a real date written YYYY-MM-DD"),
    ("<year>", Token::Year, "a year of four digits"),
    ("<month>", Token::Month, "a month from 01 to 12"),
    ("<day>", Token::Day, "a day from 01 to 31"),
    ("<hour>", Token::Hour, "an hour from 00 to 23"),
    ("<int>", Token::Int, "digits"),
    ("<text>", Token::Text, "at least one character"),
    ("<file>", Token::File, "a name that does not start with _ or ."),
];

impl Token {
    fn parse(placeholder: &str) -> Result<Self, String> {
        if let Some((_, token, _)) = PLACEHOLDERS.iter().find(|(name, ..)| *name == placeholder) {
            return Ok(token.clone());
        }
        let choices: Vec<_> = placeholder[1..placeholder.len() - 1].split('|').map(str::trim).collect();
        if choices.len() == 1 {
            let remedy = spelling::remedy(placeholder, &PLACEHOLDERS.map(|(name, ..)| name));
            Err(format!("has the unknown placeholder {placeholder}; {remedy}"))
        } else if choices.iter().any(|choice| choice.is_empty() || choice.contains('<')) {
            Err(format!("has an empty or nested choice in {placeholder}; write it like <eu|us>"))
        } else {
            Ok(Self::Choice(choices.into_iter().map(str::to_owned).collect()))
        }
    }

    /// The lengths of the beginnings of `text` that this token accepts, longest last.
    fn lengths(&self, text: &str, padded: bool) -> Vec<usize> {
        let run = |accepts: fn(u8) -> bool| text.bytes().take_while(|byte| accepts(*byte)).count();
        let digits = run(|byte| byte.is_ascii_digit());
        let number = |range: std::ops::RangeInclusive<u8>| {
            let widths = if padded { 2 } else { 1 }..=digits.min(2);
            widths.filter(|width| text[..*width].parse().is_ok_and(|number| range.contains(&number))).collect()
        };
        match self {
            Self::Literal(literal) => text.starts_with(literal).then_some(literal.len()).into_iter().collect(),
            Self::Choice(choices) => {
                choices.iter().filter(|choice| text.starts_with(*choice)).map(String::len).collect()
            }
            Self::Slug if text.starts_with(['_', '-']) => Vec::new(),
            Self::Slug => (1..=run(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-'))).collect(),
            Self::Date => text.get(..10).and_then(parse_date).map(|_| 10).into_iter().collect(),
            Self::Year => (4..=digits.min(4)).collect(),
            Self::Month => number(1..=12),
            Self::Day => number(1..=31),
            Self::Hour => number(0..=23),
            Self::Int => (1..=digits).collect(),
            Self::File if text.starts_with(['_', '.']) => Vec::new(),
            Self::Text | Self::File => text.char_indices().map(|(at, c)| at + c.len_utf8()).collect(),
        }
    }

    fn note(&self, value: &str, dated: &mut Dated) {
        match self {
            Self::Year => dated.year = dated.year.or(value.parse().ok()),
            Self::Month => dated.month = dated.month.or(value.parse().ok()),
            Self::Day => dated.day = dated.day.or(value.parse().ok()),
            Self::Hour => dated.hour = dated.hour.or(value.parse().ok()),
            Self::Date if dated.day.is_none() => {
                if let Some(date) = parse_date(value) {
                    (dated.year, dated.month, dated.day) = (Some(date.year()), Some(date.month()), Some(date.day()));
                }
            }
            _ => {}
        }
    }
}

#[derive(Debug)]
pub struct Segment {
    text: String,
    tokens: Vec<Token>,
}

impl Segment {
    /// Matching recurses once for each token.
    const TOKENS: usize = 32;

    pub fn parse(text: &str) -> Result<Self, String> {
        let mut tokens = Vec::new();
        let mut rest = text;
        while !rest.is_empty() {
            let (literal, placeholder) = rest.split_at(rest.find('<').unwrap_or(rest.len()));
            if literal.contains(['*', '{', '}', '>']) || literal.contains(char::is_control) {
                return Err(format!("would need the very text {literal:?} in keys; write a placeholder like <slug>"));
            }
            tokens.extend((!literal.is_empty()).then(|| Token::Literal(literal.to_owned())));
            rest = placeholder;
            if !rest.is_empty() {
                let end = rest.find('>').ok_or_else(|| format!("does not close {rest:?}; add a >"))?;
                tokens.push(Token::parse(&rest[..=end])?);
                rest = &rest[end + 1..];
            }
        }
        if tokens.len() > Self::TOKENS {
            return Err(format!("has more than {} parts in one segment; use <text> for some", Self::TOKENS));
        }
        Ok(Self { text: text.to_owned(), tokens })
    }

    /// The `name=` with which a partition's segment starts.
    pub fn label(&self) -> Option<&str> {
        self.lead().find('=').map(|at| &self.text[..=at])
    }

    fn lead(&self) -> &str {
        self.text.split('<').next().unwrap_or_default()
    }

    pub fn choices(&self) -> impl Iterator<Item = &str> {
        let lists =
            self.tokens.iter().filter_map(|token| if let Token::Choice(list) = token { Some(list) } else { None });
        lists.flatten().map(String::as_str)
    }

    pub fn fits(&self, name: &str) -> bool {
        self.read(name, &mut Dated::default())
    }

    /// Whether `name` fits, noting the parts of a date that it gives.
    pub fn read(&self, name: &str, dated: &mut Dated) -> bool {
        let mut values = Vec::new();
        let fits = !matches!(name, "." | "..") && self.take(0, name, &mut values, &mut HashSet::new());
        self.tokens.iter().zip(values.iter().rev()).for_each(|(token, value)| token.note(value, dated));
        fits
    }

    /// Matches `rest` against the tokens from `index` on, pushing their values last first. Remembering dead ends keeps
    /// a long hostile name from taking exponential time.
    fn take<'n>(
        &self,
        index: usize,
        rest: &'n str,
        values: &mut Vec<&'n str>,
        dead: &mut HashSet<(usize, usize)>,
    ) -> bool {
        let Some(token) = self.tokens.get(index) else { return rest.is_empty() };
        if dead.contains(&(index, rest.len())) {
            return false;
        }
        // Spark writes month=5 for a number, but in <year><month><day> only the width tells the parts apart.
        let is_placeholder = |index| self.tokens.get(index).is_some_and(|token| !matches!(token, Token::Literal(_)));
        let padded = is_placeholder(index + 1) || index.checked_sub(1).is_some_and(is_placeholder);
        for length in token.lengths(rest, padded).into_iter().rev() {
            if self.take(index + 1, &rest[length..], values, dead) {
                values.push(&rest[..length]);
                return true;
            }
        }
        dead.insert((index, rest.len()));
        false
    }

    /// False only if no name that fits could match `glob`.
    pub fn could_match(&self, glob: &str) -> bool {
        match glob.split_once('*') {
            None => self.fits(glob),
            Some((lead, _)) => overlap(lead, self.lead()),
        }
    }

    /// Says why `name` does not fit.
    pub fn describe(&self, name: &str) -> String {
        if name.ends_with("=__HIVE_DEFAULT_PARTITION__") {
            return format!("{name:?} stands for rows with a null in that column, and must be {self}");
        }
        if self.fits(&name.to_lowercase()) {
            return format!("{name:?} must be lowercase");
        }
        let meanings = PLACEHOLDERS.into_iter().filter(|(_, token, _)| self.tokens.contains(token));
        let meanings: Vec<_> = meanings.map(|(.., meaning)| meaning).collect();
        match meanings.as_slice() {
            [] => format!("{name:?} must be {self}"),
            _ => format!("{name:?} must be {self} ({})", meanings.join("; ")),
        }
    }
}

impl fmt::Display for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

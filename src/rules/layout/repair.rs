//! Guesses the key that was meant. A guess is offered only if it fits, and it never invents or drops a value.

use super::segment::Segment;
use super::{Layout, Shape, split};
use crate::rules::spelling;

pub fn repair(layout: &Layout, path: &str, shape: Shape) -> Option<String> {
    let (mut folders, file) = split(path, shape);
    folders.retain(|name| !matches!(*name, "" | "."));
    let expected = layout.folders().get(..folders.len())?;

    // Partitions go where their labels say; the other folders keep their order.
    let labels = || expected.iter().filter_map(Segment::label);
    let mut placed = vec![None; expected.len()];
    folders.retain(|name| {
        let label = name.find('=').and_then(|at| spelling::closest(&name[..=at], labels()));
        let place = expected.iter().position(|segment| label.is_some() && segment.label() == label);
        place.filter(|place| placed[*place].is_none()).map(|place| placed[place] = Some(*name)).is_none()
    });
    let mut others = folders.into_iter();
    let mut meant = String::new();
    for (segment, name) in expected.iter().zip(placed) {
        meant += &respell(segment, name.or_else(|| others.next())?)?;
        meant.push('/');
    }
    if let Some(name) = file {
        let last = layout.segments.last()?;
        meant += &[name.to_owned(), name.to_lowercase()].into_iter().find(|name| last.fits(name))?;
    }
    layout.read(&meant, shape).is_ok().then_some(meant)
}

fn respell(segment: &Segment, name: &str) -> Option<String> {
    let name = percent_encoding::percent_decode_str(name).decode_utf8_lossy();
    let (label, value) = match (segment.label(), name.split_once('=')) {
        (Some(label), Some((written, value))) if is_like(written, label) => (label, value),
        (Some(_), Some(_)) => return None,
        (label, _) => (label.unwrap_or_default(), &*name),
    };
    let value = value.trim();
    let choice = spelling::closest(value, segment.choices()).map(str::to_owned);
    let guesses = [Some(value.to_owned()), Some(value.to_lowercase()), choice, as_date(value), as_slug(value)];
    guesses.into_iter().flatten().map(|value| format!("{label}{value}")).find(|name| segment.fits(name))
}

/// Whether `written` is a misspelling or a part of the label, as `date` is of `ingestion_date=`.
fn is_like(written: &str, label: &str) -> bool {
    let label = label.trim_end_matches('=');
    spelling::closest(written, [label]).is_some() || label.split('_').any(|word| word.eq_ignore_ascii_case(written))
}

/// Only a date with its year first: 01-05-2026 could be either of two days.
fn as_date(value: &str) -> Option<String> {
    let day = value.split(['T', ' ']).next()?;
    match day.split(['-', '_', '.']).collect::<Vec<_>>()[..] {
        [year, month, day] if year.len() == 4 => Some(format!("{year}-{month:0>2}-{day:0>2}")),
        [digits] if digits.len() == 8 && digits.is_ascii() => {
            Some(format!("{}-{}-{}", &digits[..4], &digits[4..6], &digits[6..]))
        }
        _ => None,
    }
}

fn as_slug(value: &str) -> Option<String> {
    let words: Vec<_> = value.split([' ', '.', '+']).filter(|word| !word.is_empty()).collect();
    (words.len() > 1).then(|| words.join("_").to_lowercase())
}

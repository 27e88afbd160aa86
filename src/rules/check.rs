//! What the rules ask of a dataset's commits, and whom they tell of them.

use std::fmt;

use super::schedule::names_dataset;
use super::{Resource, Rules};
use crate::model::place::Place;

/// One `[[checks]]` table. Under any, a new file must be readable.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Check {
    pub line: usize,
    pub on: Vec<String>,
    /// Each required column, with its type.
    pub columns: Vec<(String, String)>,
    pub not_null: Vec<String>,
    pub ranges: Vec<Bounds>,
    pub min_rows: Option<u64>,
    pub max_shrink: Option<f64>,
}

/// Both ends are included. They are read as the column's type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub column: String,
    pub min: Option<String>,
    pub max: Option<String>,
}

/// One `[[webhooks]]` table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Webhook {
    pub name: String,
    pub url: url::Url,
    /// Empty for the whole lake.
    pub on: Vec<String>,
    pub is_openlineage: bool,
}

impl Check {
    pub fn counts_rows(&self) -> bool {
        self.min_rows.is_some() || self.max_shrink.is_some()
    }
}

impl Webhook {
    pub fn covers(&self, on: Resource) -> bool {
        self.on.is_empty() || dataset_of(on).is_some_and(|dataset| names_dataset(&self.on, dataset))
    }
}

fn dataset_of(on: Resource<'_>) -> Option<&str> {
    Place::of(on.key).filter(|_| on.bucket.is_none()).map(|place| place.dataset)
}

impl Rules {
    /// The checks of the dataset that a file belongs to.
    pub fn checks_at<'a>(&'a self, on: Resource<'a>) -> impl Iterator<Item = &'a Check> + Clone {
        let dataset = if self.checks.is_empty() { None } else { dataset_of(on) };
        dataset.into_iter().flat_map(|dataset| self.checks_of(dataset))
    }

    pub fn checks_of<'a>(&'a self, dataset: &'a str) -> impl Iterator<Item = &'a Check> + Clone {
        self.checks.iter().filter(move |check| names_dataset(&check.on, dataset))
    }

    pub fn checks(&self) -> &[Check] {
        &self.checks
    }

    pub fn webhooks(&self) -> &[Webhook] {
        &self.webhooks
    }
}

impl fmt::Display for Bounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.min, &self.max) {
            (Some(min), Some(max)) => write!(f, "from {min} to {max}"),
            (Some(min), None) => write!(f, "at least {min}"),
            (None, max) => write!(f, "at most {}", max.as_deref().unwrap_or_default()),
        }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: readable", self.on.join(", "))?;
        self.columns.iter().try_for_each(|(column, ty)| write!(f, ", {column} {ty}"))?;
        self.not_null.iter().try_for_each(|column| write!(f, ", {column} not null"))?;
        self.ranges.iter().try_for_each(|bounds| write!(f, ", {} {bounds}", bounds.column))?;
        self.min_rows.iter().try_for_each(|rows| write!(f, ", min_rows {rows}"))?;
        self.max_shrink.iter().try_for_each(|share| write!(f, ", max_shrink {share}"))
    }
}

impl fmt::Display for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let on = if self.on.is_empty() { "the whole lake".to_owned() } else { self.on.join(", ") };
        write!(f, "{}: {on} to {}{}", self.name, self.url, if self.is_openlineage { " as OpenLineage" } else { "" })
    }
}

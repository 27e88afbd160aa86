//! Layouts: the forms that keys may take below a zone's prefix, and the date that a key's path names.

mod date;
mod repair;
mod segment;

use std::ops::Range;

use crate::model::Time;
use date::Dated;
use segment::Segment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// A whole key, which must fill the layout.
    File,
    /// A path that is empty or ends in a slash, which must be a beginning of the layout's folders.
    Folder,
}

#[derive(Debug)]
pub struct Layout {
    text: String,
    /// The folders, then the file's name.
    segments: Vec<Segment>,
}

/// Why a path does not fit, and how many of its segments did.
struct Misfit {
    depth: usize,
    fault: String,
}

impl Layout {
    /// The error is a cause and its remedy.
    pub fn parse(text: &str) -> Result<Self, String> {
        let complain = |fault: String| format!("the layout {text:?} {fault}");
        if text.split('/').any(str::is_empty) {
            let mut meant: Vec<_> = text.split('/').filter(|segment| !segment.is_empty()).collect();
            if text.is_empty() || (text.ends_with('/') && !text.contains("<file>")) {
                meant.push("<file>");
            }
            return Err(complain(format!("has an empty segment; did you mean {:?}?", meant.join("/"))));
        }
        let segments: Vec<_> = text.split('/').map(Segment::parse).collect::<Result<_, _>>().map_err(complain)?;
        let has = |name: &str| text.contains(name);
        let needs = [("<month>", "<year>"), ("<day>", "<month>"), ("<hour>", "<day>")];
        if let Some((part, whole)) = needs.into_iter().find(|(part, whole)| has(part) && !has(whole) && !has("<date>"))
        {
            return Err(complain(format!("has {part} without {whole}, so it names no time; add {whole} or use <int>")));
        }
        if text.rsplit_once('/').is_some_and(|(folders, _)| folders.contains("<file>")) {
            return Err(complain("has <file> before its last segment; use <slug> or <text> for a folder".to_owned()));
        }
        Ok(Self { text: text.to_owned(), segments })
    }

    fn folders(&self) -> &[Segment] {
        &self.segments[..self.segments.len() - 1]
    }

    fn read(&self, path: &str, shape: Shape) -> Result<Dated, Misfit> {
        let (folders, file) = split(path, shape);
        let mut dated = Dated::default();
        let mut take = |depth: usize, expected: &Segment, name: &str| {
            let misfit = |fault| Misfit { depth, fault };
            if !expected.read(name, &mut dated) {
                return Err(misfit(self.describe(depth, name, &folders)));
            }
            if dated.is_real() { Ok(()) } else { Err(misfit(format!("{name:?} must give a date that exists"))) }
        };
        for (depth, name) in folders.iter().enumerate() {
            let expected = self.folders().get(depth);
            take(
                depth,
                expected.ok_or_else(|| Misfit { depth, fault: format!("{name:?} is a folder too many") })?,
                name,
            )?;
        }
        if let Some(name) = file {
            let depth = folders.len();
            let expected = &self.segments[depth];
            if depth < self.folders().len() {
                return Err(Misfit { depth, fault: format!("the folder {expected} is missing before {name:?}") });
            }
            take(depth, expected, name)?;
        }
        Ok(dated)
    }

    /// Says why `name` is not the segment at `depth`.
    fn describe(&self, depth: usize, name: &str, folders: &[&str]) -> String {
        let expected = &self.segments[depth];
        let is_labelled = |segment: &Segment, name: &str| segment.label().is_some_and(|label| name.starts_with(label));
        if is_labelled(expected, name) || !self.folders().iter().any(|other| is_labelled(other, name)) {
            expected.describe(name)
        } else if folders.iter().any(|other| is_labelled(expected, other)) {
            format!("{name:?} is out of order: {expected} comes first")
        } else {
            format!("the folder {expected} is missing before {name:?}")
        }
    }
}

fn split(path: &str, shape: Shape) -> (Vec<&str>, Option<&str>) {
    let mut folders: Vec<_> = path.split('/').collect();
    let last = folders.pop();
    (folders, last.filter(|_| shape == Shape::File))
}

/// A zone's alternative layouts. With none, every path fits.
#[derive(Debug, Default)]
pub struct Layouts(pub Vec<Layout>);

impl Layouts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|layout| layout.text.as_str())
    }

    pub fn has_date(&self) -> bool {
        self.texts().any(|text| text.contains("<date>") || text.contains("<year>"))
    }

    /// Why `path` fits none of the layouts, going by the one that it follows furthest.
    pub fn fault(&self, path: &str, shape: Shape) -> Option<String> {
        let misfits: Option<Vec<_>> = self.0.iter().map(|layout| layout.read(path, shape).err()).collect();
        misfits?.into_iter().rev().max_by_key(|misfit| misfit.depth).map(|misfit| misfit.fault)
    }

    pub fn period(&self, path: &str, shape: Shape) -> Option<Range<Time>> {
        self.0.iter().find_map(|layout| layout.read(path, shape).ok())?.period()
    }

    /// A path that fits and is evidently what `path` was meant to be.
    pub fn repair(&self, path: &str, shape: Shape) -> Option<String> {
        match self.fault(path, shape) {
            None => Some(path.to_owned()),
            Some(_) => self.0.iter().find_map(|layout| repair::repair(layout, path, shape)),
        }
    }

    /// False only if no key that fits lies in folders that match these globs.
    pub fn could_hold(&self, globs: &[&str]) -> bool {
        let holds = |layout: &Layout| {
            globs.len() <= layout.folders().len()
                && globs.iter().zip(layout.folders()).all(|(glob, segment)| segment.could_match(glob))
        };
        self.is_empty() || self.0.iter().any(holds)
    }
}

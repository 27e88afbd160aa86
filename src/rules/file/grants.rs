//! Reads `[groups]` and `[[grants]]`, and works out what each principal holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::check_name;
use super::reader::{Field, Table};
use crate::model::{Action, Principal, Result};
use crate::rules::grants::{Grant, Holdings};
use crate::rules::pattern::Pattern;

pub fn read(field: Field) -> Result<Arc<Grant>> {
    let table = field.table("[[grants]]", &["to", "allow", "deny", "on"])?;
    let to = table.require("to", "[\"bi\"]")?.some(|item| holder(item, item.text()?).map(str::to_owned))?;
    let action = |item: Field| Ok(Action::ALL[item.word(&Action::ALL.map(Action::name))?]);
    let actions = |name| table.read(name, |field| field.some(action)).map(Option::unwrap_or_default);
    let (allow, deny) = (actions("allow")?, actions("deny")?);
    if allow.is_empty() && deny.is_empty() {
        return Err(
            field.mistake("this grant neither allows nor denies; add a line such as allow = [\"list\", \"read\"]")
        );
    }
    if let Some(action) = allow.iter().find(|action| deny.contains(action)) {
        return Err(field.mistake(format!("this grant both allows and denies {action}; remove one of them")));
    }
    let pattern = |item: Field| Pattern::parse(item.text()?).map_err(|complaint| item.mistake(complaint));
    let on = table.require("on", "[\"processed/*\"]")?.some(pattern)?;
    Ok(Arc::new(Grant { line: field.line, to, allow, deny, on }))
}

fn holder<'a>(field: Field, name: &'a str) -> Result<&'a str> {
    if Principal::new(name).is_root() {
        return Err(field.mistake("root always has every action, so no grant or group can name it; remove it"));
    }
    check_name(field, name)
}

/// Each group's members, which may be groups themselves.
pub struct Groups<'a>(BTreeMap<&'a str, Vec<&'a str>>);

impl<'a> Groups<'a> {
    pub fn read(top: &Table<'a>) -> Result<Self> {
        let entries = top.read("groups", |field| field.entries("a [groups] table"))?.unwrap_or_default();
        let group = |field: Field<'a>| {
            let member = |item: Field<'a>| match holder(item, item.text()?)? {
                name if name == field.name => {
                    Err(item.mistake(format!("{name:?} is both a group and its member; rename one of them")))
                }
                name => Ok(name),
            };
            Ok((holder(field, field.name)?, field.each(member)?))
        };
        entries.into_iter().map(group).collect::<Result<_>>().map(Self)
    }

    pub fn names(&self) -> Vec<String> {
        self.0.keys().map(|name| (*name).to_owned()).collect()
    }

    /// The principals among `names` and in the groups among them, at any depth.
    fn expand<'n>(&'n self, mut names: Vec<&'n str>) -> impl Iterator<Item = Principal> {
        let mut seen = BTreeSet::new();
        while let Some(name) = names.pop() {
            if seen.insert(name) {
                names.extend(self.0.get(name).into_iter().flatten());
            }
        }
        seen.into_iter().filter(|name| !self.0.contains_key(name)).map(Principal::new)
    }

    pub fn holdings(&self, grants: &[Arc<Grant>]) -> BTreeMap<Principal, Holdings> {
        let members = self.expand(self.0.keys().copied().collect());
        let mut held: BTreeMap<_, _> = members.map(|member| (member, Vec::new())).collect();
        for grant in grants {
            for principal in self.expand(grant.to.iter().map(String::as_str).collect()) {
                held.entry(principal).or_default().push(grant.clone());
            }
        }
        held.into_iter().map(|(principal, grants)| (principal, Holdings::new(grants))).collect()
    }
}

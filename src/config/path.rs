//! Keys such as `stores.default.ttl` and `routes[0].store`, and how a value is put at one.

use std::collections::BTreeMap;
use std::fmt;

use crate::backend::Value;

pub(super) type Table = BTreeMap<String, Value>;

/// More than any key needs, with room for a backend's own tables.
const MAX_STEPS: usize = 8;

/// The most tables and lists that dotted keys may make, at some 600 bytes each.
const MAX_NESTED: usize = 1 << 15;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    Key(String),
    /// A place in a list. A negative one counts from the end.
    Index(isize),
}

/// The way from the top of a config to one value.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct KeyPath(pub(super) Vec<Step>);

impl KeyPath {
    /// Text that is no path is one key, which is then refused as unknown.
    pub(super) fn parse(text: &str) -> Self {
        let steps = || {
            let mut steps = Vec::new();
            for part in text.split('.') {
                let mut pieces = part.split('[');
                steps.push(Step::Key(pieces.next().filter(|key| !key.is_empty())?.into()));
                for index in pieces {
                    steps.push(Step::Index(index.strip_suffix(']')?.trim().parse().ok()?));
                }
                (steps.len() <= MAX_STEPS).then_some(())?;
            }
            Some(steps)
        };
        Self(steps().unwrap_or_else(|| vec![Step::Key(text.into())]))
    }

    /// The value here, which is made if need be. What is in the way is replaced. A list grows by one at most.
    pub(super) fn reach<'a>(&self, root: &'a mut Value) -> Result<&'a mut Value, String> {
        self.0.iter().try_fold(root, |parent, step| match step {
            Step::Key(key) => Ok(as_table(parent).entry(key.clone()).or_default()),
            Step::Index(index) => {
                let list = as_list(parent);
                let place = if *index < 0 {
                    list.len().max(1).checked_add_signed(*index)
                } else {
                    Some(index.unsigned_abs())
                };
                if place == Some(list.len()) {
                    list.push(Value::Unset);
                }
                place
                    .and_then(|place| list.get_mut(place))
                    .ok_or_else(|| format!("{self}: leaves a gap in the list; number its entries from 0"))
            }
        })
    }

    /// How many of its steps lead to a value.
    pub(super) fn steps_found(&self, root: &Value) -> usize {
        let mut value = Some(root);
        let found = self.0.iter().take_while(|step| {
            value = match (step, value) {
                (Step::Key(key), Some(Value::Table(table))) => table.get(key),
                (Step::Index(index), Some(Value::List(list))) => list.get(index.unsigned_abs()),
                _ => None,
            };
            value.is_some()
        });
        found.count()
    }
}

impl fmt::Display for KeyPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(place, step)| match step {
            Step::Key(key) if place == 0 => f.write_str(key),
            Step::Key(key) => write!(f, ".{key}"),
            Step::Index(index) => write!(f, "[{index}]"),
        })
    }
}

/// Reads the keys of a table as paths.
pub(super) fn nest(table: Table) -> Result<Value, String> {
    if table.keys().map(|key| key.matches(['.', '[']).take(MAX_STEPS).count()).sum::<usize>() > MAX_NESTED {
        return Err("it has too many dotted keys to be a config".into());
    }
    let entries: BTreeMap<_, _> =
        table.into_iter().map(|(key, value)| (KeyPath::parse(&key), value)).collect();
    let mut root = Value::Table(Table::new());
    for (path, value) in entries {
        merge(path.reach(&mut root)?, value);
    }
    Ok(root)
}

/// Tables are joined, and any other value replaces the old one.
pub(super) fn merge(old: &mut Value, new: Value) {
    match (old, new) {
        (Value::Table(old), Value::Table(new)) => {
            new.into_iter().for_each(|(key, value)| merge(old.entry(key).or_default(), value));
        }
        (old, new) => *old = new,
    }
}

pub(super) fn as_table(value: &mut Value) -> &mut Table {
    match value {
        Value::Table(table) => table,
        _ => {
            *value = Value::Table(Table::new());
            as_table(value)
        }
    }
}

fn as_list(value: &mut Value) -> &mut Vec<Value> {
    match value {
        Value::List(list) => list,
        _ => {
            *value = Value::List(Vec::new());
            as_list(value)
        }
    }
}

//! Keys such as `stores.default.ttl` and `routes[0].store`, and how a value is put at one.

use std::collections::BTreeMap;

use crate::backend::Value;

pub(super) type Table = BTreeMap<String, Value>;

/// More than any key needs, with room for a backend's own tables.
const MAX_STEPS: usize = 8;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    Key(String),
    /// A place in a list.
    Index(usize),
}

/// The way from the top of a config to one value.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct KeyPath(pub(super) Vec<Step>);

impl KeyPath {
    /// Text that is no path is one key, which is then refused as unknown.
    pub(super) fn parse(text: &str) -> Self {
        Self(steps_of(text).unwrap_or_else(|| vec![Step::Key(text.into())]))
    }

    /// The value here, which is made if need be. What is in the way is replaced. A list grows by one at most.
    pub(super) fn reach<'a>(&self, root: &'a mut Value) -> Result<&'a mut Value, String> {
        let mut value = root;
        for step in &self.0 {
            value = match step {
                Step::Key(key) => as_table(value).entry(key.clone()).or_default(),
                Step::Index(index) => {
                    let list = as_list(value);
                    if *index == list.len() {
                        list.push(Value::Unset);
                    }
                    list.get_mut(*index).ok_or("leaves a gap in a list; number its entries from 0")?
                }
            };
        }
        Ok(value)
    }

    /// The value here, if there is one.
    pub(super) fn get<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(root, child)
    }

    /// How many of its steps lead to a value.
    pub(super) fn steps_found(&self, root: &Value) -> usize {
        let mut value = root;
        for (taken, step) in self.0.iter().enumerate() {
            let Some(next) = child(value, step) else { return taken };
            value = next;
        }
        self.0.len()
    }
}

fn steps_of(text: &str) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    for part in text.split('.') {
        let mut pieces = part.split('[');
        steps.push(Step::Key(pieces.next().filter(|key| !key.is_empty())?.into()));
        for index in pieces {
            steps.push(Step::Index(index.strip_suffix(']')?.trim().parse().ok()?));
        }
        if steps.len() > MAX_STEPS {
            return None;
        }
    }
    Some(steps)
}

fn child<'a>(parent: &'a Value, step: &Step) -> Option<&'a Value> {
    match (parent, step) {
        (Value::Table(table), Step::Key(key)) => table.get(key),
        (Value::List(list), Step::Index(index)) => list.get(*index),
        _ => None,
    }
}

/// Reads the keys of a table as paths, such as `tls.ca_file`.
pub(super) fn nest(table: Table) -> Result<Table, String> {
    let entries: BTreeMap<_, _> =
        table.into_iter().map(|(key, value)| (KeyPath::parse(&key), value)).collect();
    let mut root = Value::Table(Table::new());
    for (path, value) in entries {
        merge(path.reach(&mut root)?, value);
    }
    Ok(std::mem::take(as_table(&mut root)))
}

/// Tables are joined, and any other value replaces the old one.
pub(super) fn merge(old: &mut Value, new: Value) {
    match (old, new) {
        (Value::Table(old), Value::Table(new)) => {
            for (key, value) in new {
                merge(old.entry(key).or_default(), value);
            }
        }
        (old, new) => *old = new,
    }
}

/// The table that a value is, or that it is replaced by.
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

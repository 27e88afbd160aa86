//! What one file brings to a table, in the types that Iceberg has.

use super::Reason;
use crate::tabular::format::parquet::{FieldPath, Oddity};
use crate::tabular::partition::{PartitionColumns, partition_values};
use crate::tabular::schema::{Field, Schema, Type, same_name};
use crate::tabular::value::Number;
use crate::tabular::{Profile, limits};

const DECIMAL_DIGITS: u8 = 38;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub(super) columns: Schema,
    /// From its path, each typed by its one value.
    pub(super) keys: Vec<Field>,
    /// Its columns that have the name of a key. The path's value wins.
    pub(super) hidden: Vec<String>,
    pub(super) ids: Vec<(FieldPath, i32)>,
}

impl Shape {
    pub const NOT_PARQUET: &str = "is not Parquet; move it out of the dataset, or start its name with _";
    const NO_COLUMNS: &str = "is text without any column, so there is nothing to convert to Parquet yet; if the \
        dataset's other files are Parquet, delete it";

    /// A reason goes on after "the file KEY".
    pub fn of(partition: &str, profile: &Profile) -> Result<Self, Reason> {
        let lack = if profile.schema.0.is_empty() { Self::NO_COLUMNS } else { Self::NOT_PARQUET };
        let storage = profile.storage.as_ref().ok_or(lack)?;
        if let Some((path, oddity)) = &storage.oddity {
            return Err(format!("has the column {}, which {}", path.join("."), fault_of(*oddity)));
        }
        let (mut columns, mut hidden, keys) = (Vec::new(), Vec::new(), keys_of(partition)?);
        require_distinct(&profile.schema.0, "")?;
        for Field { name, ty } in &profile.schema.0 {
            let is_nested = matches!(ty, Type::List(_) | Type::Map(..) | Type::Struct(_));
            match keys.iter().any(|key| same_name(&key.name, name)) {
                true if is_nested => {
                    return Err(format!("has a nested column named as its partition key {name}; rename one"));
                }
                true => hidden.push(name.clone()),
                false => columns.push(Field { name: name.clone(), ty: in_iceberg(ty, name)? }),
            }
        }
        Ok(Self { columns: Schema(columns), keys, hidden, ids: storage.ids.clone() })
    }

    /// About how many fields it holds.
    pub fn weight(&self) -> usize {
        self.columns.paths().len() + self.keys.len() + self.ids.len()
    }
}

fn fault_of(oddity: Oddity) -> &'static str {
    match oddity {
        Oddity::OldNesting => "is a list or a map in a legacy layout; write it again with Parquet's standard nesting",
        Oddity::TooDeep => "is nested too deep; flatten it",
        Oddity::Annotated => "has a type that Iceberg format version 2 lacks; cast it to a string or to binary",
        Oddity::FixedLength => "is binary of a fixed length; cast it to plain binary",
        Oddity::TimeUnit => "is a time that is not in microseconds; cast it to microseconds",
        Oddity::NoId => "lacks a field id although others have one; write the file with ids on all columns or on none",
    }
}

fn keys_of(partition: &str) -> Result<Vec<Field>, Reason> {
    let (mut columns, values) = (PartitionColumns::default(), partition_values(partition).collect::<Vec<_>>());
    columns.add(partition, 1);
    let mut keys = columns.fields();
    if keys.len() < values.len() || keys.len() > limits::PARTITION_KEYS {
        return Err(format!("repeats a partition key, or has more than {}; move it", limits::PARTITION_KEYS));
    }
    for (key, (_, value)) in keys.iter_mut().zip(values) {
        let is_too_long = |number: Number| number.digits.unsigned_abs() >= 10u128.pow(DECIMAL_DIGITS.into());
        match value {
            None => key.ty = Type::Null,
            Some(text) if Number::parse(&text).is_some_and(is_too_long) => {
                return Err(format!("has a number of over {DECIMAL_DIGITS} digits for {}; move it", key.name));
            }
            Some(_) => {}
        }
    }
    Ok(keys)
}

fn require_distinct(fields: &[Field], parent: &str) -> Result<(), Reason> {
    let mut names = std::collections::HashMap::new();
    for Field { name, .. } in fields {
        if name.is_empty() {
            return Err("has a column without a name; name it".into());
        }
        if let Some(other) = names.insert(name.to_lowercase(), name) {
            return Err(format!(
                "has the columns {parent}{other} and {parent}{name}, which engines confuse; rename one"
            ));
        }
    }
    Ok(())
}

fn in_iceberg(ty: &Type, path: &str) -> Result<Type, Reason> {
    let below = |ty: &Type, name: &str| in_iceberg(ty, &format!("{path}.{name}"));
    let lacking = |remedy: &str| Err(format!("has the column {path} as {ty}, which Iceberg lacks; {remedy}"));
    Ok(match ty {
        Type::Int(..=32) | Type::Uint(..=16) => Type::Int(32),
        Type::Int(_) | Type::Uint(32) => Type::Int(64),
        Type::Uint(_) => return lacking("cast it to int64 or to decimal(20,0)"),
        Type::Float(16) => return lacking("cast it to float"),
        Type::Decimal(precision, _) if *precision > DECIMAL_DIGITS => return lacking("use at most 38 digits"),
        Type::Timestamp { digits: 9, .. } => {
            return lacking("write microseconds, as pandas and pyarrow do with coerce_timestamps=\"us\"");
        }
        Type::Timestamp { utc, .. } => Type::Timestamp { digits: 6, utc: *utc },
        Type::Null => return lacking("give the column a type even where all its values are null"),
        Type::Interval => return lacking("cast it to a number"),
        Type::Json => Type::String,
        Type::List(item) => Type::List(below(item, "element")?.into()),
        Type::Map(key, value) => Type::Map(below(key, "key")?.into(), below(value, "value")?.into()),
        Type::Struct(Schema(fields)) => {
            require_distinct(fields, &format!("{path}."))?;
            let field = |Field { name, ty }: &Field| Ok(Field { name: name.clone(), ty: below(ty, name)? });
            Type::Struct(Schema(fields.iter().map(field).collect::<Result<_, Reason>>()?))
        }
        plain => plain.clone(),
    })
}

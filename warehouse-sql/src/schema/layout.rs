//! How a stream's final tables are partitioned and clustered, on an engine that does so.

use serde::{Deserialize, Serialize};

use super::{Column, Kind, NodeId, ROOT_TABLE, Role, Schema};

/// The key takes the last of BigQuery's four places.
const MAX_CLUSTER_FIELDS: usize = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub partition: Partition,
    /// The columns that come before the key.
    pub cluster_by: Vec<String>,
}

/// What decides the partition of a row, and so of its child rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Partition {
    /// The creation time in the key.
    ObjectId,
    /// A range of consecutive keys, in one of 500 partitions.
    IntegerKey500,
    /// The same in one of 4,000 partitions, as version 0.1.0 chose it.
    #[serde(rename = "integer_key")]
    IntegerKey4000,
    /// How much of the stream came before the row's last version, which keeps the rows that change together.
    Arrival,
    Field {
        column: String,
        kind: Kind,
        granularity: Granularity,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Granularity {
    Day,
    Month,
    Year,
}

/// What the user asked for, by the fields' dotted paths.
#[derive(Clone, Debug, Default)]
pub struct Wish {
    pub partition_by: Option<(String, Granularity)>,
    pub cluster_by: Vec<String>,
}

impl Partition {
    /// Whether a key alone tells where its row is.
    pub fn is_fixed_by_key(&self) -> bool {
        matches!(self, Self::ObjectId | Self::IntegerKey500 | Self::IntegerKey4000)
    }
}

impl Schema {
    /// The layout that grants a wish, or why there is none. A default, once chosen, stays.
    pub fn layout_for(&self, wish: &Wish) -> Result<Layout, String> {
        let partition = match (&wish.partition_by, self.layout.as_ref().map(|layout| &layout.partition)) {
            (Some((path, granularity)), _) => {
                if path.starts_with("_ab_cdc_") {
                    // A soft delete would move the row and leave its child rows behind.
                    return Err(format!("`partition_by` needs a field of the documents, which {path} is not."));
                }
                let column = self.column_at("partition_by", path)?;
                if !matches!(column.kind, Kind::Timestamp | Kind::LocalTimestamp | Kind::Date) {
                    return Err(format!("`partition_by` needs a date, but {path} is of the type {}.", column.kind));
                }
                Partition::Field { column: column.name.clone(), kind: column.kind, granularity: *granularity }
            }
            (None, Some(Partition::Field { .. }) | None) => match self.key.pinned {
                Some(Kind::ObjectId) if self.key.paths.len() == 1 => Partition::ObjectId,
                Some(Kind::Long) if self.key.paths.len() == 1 && !self.key.is_sparse => Partition::IntegerKey500,
                _ => Partition::Arrival,
            },
            (None, Some(chosen)) => chosen.clone(),
        };
        let mut cluster_by = Vec::new();
        for path in wish.cluster_by.iter().filter(|path| *path != self.key.column()) {
            let column = self.column_at("cluster_by", path)?;
            if matches!(column.kind, Kind::Double | Kind::Json | Kind::Time) {
                return Err(format!("`cluster_by` cannot use {path}, which is of the type {}.", column.kind));
            }
            if !cluster_by.contains(&column.name) {
                cluster_by.push(column.name.clone());
            }
        }
        if cluster_by.len() > MAX_CLUSTER_FIELDS {
            return Err(format!("`cluster_by` takes at most {MAX_CLUSTER_FIELDS} fields besides the key."));
        }
        Ok(Layout { partition, cluster_by })
    }

    pub fn adopt_layout(&mut self, layout: Layout) {
        for node in self.nodes.iter_mut().filter(|node| node.table == ROOT_TABLE) {
            if let Role::Column(column) = &mut node.role {
                // A clustered column cannot become a double, so doubles go to its sibling.
                column.has_wide_integer |= column.kind == Kind::Long && layout.cluster_by.contains(&column.name);
            }
        }
        (self.layout, self.is_dirty) = (Some(layout), true);
    }

    fn column_at(&self, setting: &str, path: &str) -> Result<&Column, String> {
        let is_it = |id: NodeId| self.dotted_path(id) == path;
        let column = self.nodes_of(ROOT_TABLE).find_map(|(id, node)| node.column().filter(|_| is_it(id)));
        column.ok_or_else(|| format!("`{setting}` names {path}, which has no column in the stream's own table."))
    }
}

//! How much of a node's generic resources is held, and how much is certain to be free.

use super::{Gres, Info};

/// One name and type of resource on one node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GresUse<'a> {
    pub name: &'a str,
    pub kind: Option<&'a str>,
    pub total: u64,
    pub allocated: u64,
    pub free: u64,
}

impl Info {
    /// How many of a resource a job can be sure of, of one type or of any.
    pub fn free_gres(&self, name: &str, kind: Option<&str>) -> u64 {
        let Some(held) = self.held_gres() else {
            return 0;
        };

        let of_any_type =
            Gres::total(&self.gres, name, None).saturating_sub(self.held_in_all(held, name));
        if kind.is_none() {
            return of_any_type;
        }

        // Use that names no type may be of this one.
        let unclaimed =
            Gres::total(&self.gres, name, kind).saturating_sub(Gres::total(held, name, kind));
        unclaimed
            .saturating_sub(self.held_of_unknown_type(held, name))
            .min(of_any_type)
    }

    /// The use of each type of one resource. On a node with several types, use that could be of
    /// either is charged to none of them: it gets a row of its own, without a type.
    pub fn gres_use<'a>(&'a self, name: &'a str) -> Vec<GresUse<'a>> {
        let held = self.gres_allocated.as_deref().unwrap_or_default();
        let total = Gres::total(&self.gres, name, None);
        let allocated = self.held_in_all(held, name).min(total);

        let of_unknown_type = self.held_of_unknown_type(held, name);
        let free_of_any_type = self.free_gres(name, None);

        let mut rows: Vec<GresUse<'a>> = Vec::new();
        for gres in self.gres.iter().filter(|gres| gres.name == name) {
            let kind = gres.kind.as_deref();
            let by_name = kind
                .map_or(0, |_| Gres::total(held, name, kind))
                .min(gres.count);
            let beyond_the_others = allocated.saturating_sub(total - gres.count);
            let unclaimed = gres.count - by_name;
            let free = unclaimed
                .saturating_sub(of_unknown_type)
                .min(free_of_any_type);
            rows.push(GresUse {
                name,
                kind,
                total: gres.count,
                allocated: by_name.max(beyond_the_others),
                free,
            });
        }

        let charged: u64 = rows.iter().map(|row| row.allocated).sum();
        if charged < allocated {
            rows.push(GresUse {
                name,
                kind: None,
                total: 0,
                allocated: allocated - charged,
                free: 0,
            });
        }
        rows
    }

    /// Unknown where the node has jobs and nothing says which resources they hold.
    fn held_gres(&self) -> Option<&[Gres]> {
        match &self.gres_allocated {
            Some(held) => Some(held),
            None if self.has_jobs() => None,
            None => Some(&[]),
        }
    }

    fn held_in_all(&self, held: &[Gres], name: &str) -> u64 {
        Gres::total(held, name, None).saturating_add(serving_shares(held, name))
    }

    /// What is held under no type, or under one that the node does not list.
    fn held_of_unknown_type(&self, held: &[Gres], name: &str) -> u64 {
        let is_listed = |gres: &Gres| {
            gres.kind.is_some() && Gres::total(&self.gres, name, gres.kind.as_deref()) > 0
        };
        let unknown = held
            .iter()
            .filter(|gres| gres.name == name && !is_listed(gres));
        unknown.fold(serving_shares(held, name), |sum, gres| {
            sum.saturating_add(gres.count)
        })
    }
}

/// A GPU that serves shards or MPS cannot be had whole. Each shard may be on a GPU of its own,
/// while Slurm runs MPS on one GPU of a node at a time.
fn serving_shares(held: &[Gres], name: &str) -> u64 {
    if name != Gres::GPU {
        return 0;
    }
    Gres::total(held, "shard", None).saturating_add(Gres::total(held, "mps", None).min(1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inventory::{Base, GresList};

    fn node(gres: &str, held: Option<&str>) -> Info {
        let list = |text| GresList::new(Gres::parse_list(text).unwrap()).unwrap();
        Info {
            base: Base::Running,
            gres: list(gres),
            gres_allocated: held.map(list),
            ..Info::default()
        }
    }

    fn rows(info: &Info) -> Vec<(Option<&str>, u64, u64)> {
        let rows = info.gres_use("gpu").into_iter();
        rows.map(|row| (row.kind, row.allocated, row.free))
            .collect()
    }

    #[test]
    fn use_without_a_type_belongs_to_the_only_type() {
        assert_eq!(
            rows(&node("gpu:a100:4", Some("gpu:3"))),
            [(Some("a100"), 3, 1)]
        );
        assert_eq!(rows(&node("gpu:4", Some("gpu:a100:3"))), [(None, 3, 1)]);
    }

    #[test]
    fn use_without_a_type_is_charged_to_neither_of_two_types() {
        let info = node("gpu:a100:2,gpu:v100:2", Some("gpu:1"));
        assert_eq!(
            rows(&info),
            [(Some("a100"), 0, 1), (Some("v100"), 0, 1), (None, 1, 0)]
        );
        assert_eq!(info.free_gres("gpu", None), 3);
    }

    #[test]
    fn use_with_a_type_leaves_the_other_types_free() {
        let info = node("gpu:a100:2,gpu:v100:2", Some("gpu:v100:2"));
        assert_eq!(rows(&info), [(Some("a100"), 0, 2), (Some("v100"), 2, 0)]);
    }

    #[test]
    fn a_gpu_that_serves_shares_or_is_not_accounted_for_is_not_free() {
        assert_eq!(
            node("gpu:4,shard:16", Some("gpu:1,shard:2")).free_gres("gpu", None),
            1
        );
        assert_eq!(
            node("gpu:4,mps:400", Some("mps:50")).free_gres("gpu", None),
            3
        );
        assert_eq!(rows(&node("gpu:4", None)), [(None, 0, 0)]);
    }
}

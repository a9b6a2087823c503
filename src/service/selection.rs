//! Selections that a request gives in place of a hostlist, which may name jobs as well as nodes.

use wikigate_core::{
    hostlist::{Hostlist, excerpt, fold},
    inventory::{Expression, Filter, Operand, Selection},
    job::JobId,
};

use super::{
    Error, Result, Services,
    inventory::{InventoryError, off_the_workers_if_large, require_known},
};

impl Services {
    /// The hostlist that a request means. A plain one is passed on as it is.
    ///
    /// A selection must name nothing unknown: a misspelt name after `!` would spare no node.
    pub fn select(&self, text: &str) -> Result<Hostlist> {
        if !Expression::is_in(text) {
            return Ok(text.parse()?);
        }

        let filter = self.filter_of(text)?;
        let snapshot = self.inventory.snapshot();

        off_the_workers_if_large(&filter, || {
            require_known(&snapshot, &filter)?;

            let selection = Selection::new(&snapshot, &filter);
            if selection.count() == 0 {
                return Err(InventoryError::NothingSelected(excerpt(text)).into());
            }
            Ok(fold(selection.nodes(&snapshot).map(|node| &node.name)).parse()?)
        })
    }

    pub(super) fn filter_of(&self, text: &str) -> Result<Filter> {
        let filter = Filter::of_nodes(text).map_err(|error| Error::Invalid(error.to_string()))?;
        self.with_jobs_nodes(filter)
    }

    /// Replaces each `@job:` in a filter with the nodes on which the job runs or ran.
    pub fn with_jobs_nodes(&self, mut filter: Filter) -> Result<Filter> {
        let terms = filter
            .expression
            .iter_mut()
            .flat_map(|expression| &mut expression.terms);
        for (_, operand) in terms {
            let Operand::Job(id) = operand else { continue };

            // A job that waits has no nodes, and its operand selects none.
            let nodes = self.nodes_of_job(id)?;
            if !nodes.is_empty() {
                *operand = Operand::Names(nodes.parse()?);
            }
        }
        Ok(filter)
    }

    fn nodes_of_job(&self, id: &str) -> Result<String> {
        let jobs = self.jobs.jobs()?;
        let job = id.parse::<JobId>().ok().and_then(|id| jobs.all.get(&id));
        Ok(job
            .ok_or_else(|| InventoryError::NoSuchJob(excerpt(id)))?
            .allocation
            .hostlist())
    }
}

//! The server's background tasks.

use foldhash::HashMap;
use tokio::task::{Id, JoinSet};

/// Without one of its tasks the server would go on with stale data, so it stops when one dies.
#[derive(Debug, thiserror::Error)]
#[error("the server's task {name:?} died: {cause}")]
pub struct TaskDied {
    name: &'static str,
    cause: String,
}

/// The tasks end when this is dropped.
#[derive(Default)]
pub struct Tasks {
    running: JoinSet<()>,
    names: HashMap<Id, &'static str>,
}

impl Tasks {
    /// A task may return, if it has nothing to do under the server's settings.
    pub fn spawn(&mut self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        let id = self.running.spawn(task).id();
        self.names.insert(id, name);
    }

    /// Waits until every task has returned, or one has died.
    pub async fn join(&mut self) -> Result<(), TaskDied> {
        while let Some(outcome) = self.running.join_next().await {
            outcome.map_err(|error| TaskDied {
                name: self.names.get(&error.id()).copied().unwrap_or_default(),
                cause: error.to_string(),
            })?;
        }
        Ok(())
    }

    /// Ends the tasks, and waits until they are gone.
    pub async fn shut_down(mut self) {
        self.running.shutdown().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_dies_is_named_while_others_run_or_return() {
        let mut tasks = Tasks::default();
        tasks.spawn("endless", std::future::pending());
        tasks.spawn("unneeded", async {});
        tasks.spawn("faulty", async { panic!("a bug") });

        let message = tasks.join().await.unwrap_err().to_string();
        assert!(
            message.contains("faulty") && message.contains("a bug"),
            "{message}"
        );
    }
}

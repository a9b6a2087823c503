//! Joins this node's PMIx server to the step's tree.

use std::{
    cell::RefCell,
    collections::VecDeque,
    ffi::OsString,
    mem::take,
    path::Path,
    sync::{Arc, mpsc},
};

use anyhow::Result;
use bytes::Bytes;
use tokio::sync::Notify;
use wikigate_core::hostlist::sorted_names;
use wikigate_pmi::{Arrival, Attendance, Failure, Rank, Up, World};
use wikigate_pmix::{Event, Fence, Job, Server};
use wikigate_wire::launch::Ranks;

use crate::launch::shim::Setup;

/// The shim's whole environment, which only the PMIx library reads.
pub(in crate::launch) const OWN_VARIABLES: [(&str, &str); 3] = [
    // The library would load plug-ins from the user's home folder into the shim.
    ("HOME", "/nonexistent"),
    // Most of its start would go into listing the machine's hardware. Ranks do that for themselves.
    ("HWLOC_SYNTHETIC", "pu:1"),
    ("HWLOC_PLUGINS_PATH", "/nonexistent"),
];

pub(super) struct Pmix {
    server: Server,
    events: mpsc::Receiver<Event>,
    news: Arc<Notify>,
    is_alone: bool,
    attendance: RefCell<Attendance>,
    /// The tree carries one fence at a time, which is the first of these.
    fences: RefCell<VecDeque<(Fence, Vec<u8>)>>,
}

impl Pmix {
    pub fn start(setup: &Setup, ranks: &Ranks, world: &World, folder: &Path) -> Result<Self> {
        // Other users can read the step's number, but not the job's secret.
        let hash = blake3::hash(format!("{} {}", setup.launch.secret, world.name).as_bytes());
        let nodes = sorted_names(&ranks.hostlist);
        let job = Job {
            namespace: &format!("wikigate-{}", &hash.to_hex()[..32]),
            folder,
            nodes: &Vec::from_iter(nodes.iter().map(|node| &**node)),
            mapping: &world.mapping,
            position: setup.ticket.position,
            universe_size: world.universe_size,
        };

        let (sender, events) = mpsc::channel();
        let news = Arc::new(Notify::new());
        let notifier = news.clone();
        let server = Server::start(&job, move |event| {
            // The step is over once nobody takes the events.
            let _ = sender.send(event);
            notifier.notify_one();
        })?;

        Ok(Self {
            server,
            events,
            news,
            is_alone: world.mapping.size() == 1,
            attendance: RefCell::default(),
            fences: RefCell::default(),
        })
    }

    /// Returns the variables by which the rank finds the server.
    pub fn admit(&self, rank: Rank) -> Result<Vec<(OsString, OsString)>> {
        Ok(self.server.admit(rank)?)
    }

    pub async fn has_events(&self) {
        self.news.notified().await;
    }

    pub fn take_events(&self) -> Vec<Up> {
        let events = self.events.try_iter();
        events.filter_map(|event| self.take(event)).collect()
    }

    /// Call it after [`Self::take_events`], which may hold the rank's last words.
    pub fn exited(&self, rank: Rank) -> Vec<Up> {
        let failure = self.attendance.borrow_mut().exited(rank).err();
        Vec::from_iter(failure.filter(|_| !self.is_alone).map(Up::Failed))
    }

    pub fn release(&self, blobs: Bytes) -> Vec<Up> {
        if let Some((fence, _)) = self.fences.borrow_mut().pop_front() {
            fence.release(blobs.into());
        }
        Vec::from_iter(self.enter_first_fence())
    }

    fn take(&self, event: Event) -> Option<Up> {
        let mut attendance = self.attendance.borrow_mut();
        match event {
            Event::Connected(rank) => attendance.connected(rank).err().map(Up::Failed),
            Event::Finalized(rank) => {
                attendance.finalized(rank);
                None
            }
            Event::Aborted {
                rank,
                code,
                message,
            } => Some(Up::Failed(Failure::Aborted {
                rank,
                code,
                message,
            })),
            Event::Fence(fence, blob) => {
                let is_first = self.fences.borrow().is_empty();
                self.fences.borrow_mut().push_back((fence, blob));
                is_first.then(|| self.enter_first_fence())?
            }
        }
    }

    fn enter_first_fence(&self) -> Option<Up> {
        let mut fences = self.fences.borrow_mut();
        let (_, blob) = fences.front_mut()?;
        Some(Up::Arrived(Arrival::Blobs(vec![take(blob).into()])))
    }
}

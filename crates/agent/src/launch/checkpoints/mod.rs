//! The parts of checkpoints on this node's disk: its own ranks', and its partners' copies.
//!
//! A part is the file `checkpoints/JOB.NUMBER/RANK` in the agent's private folder. The gateway's orders
//! list the checkpoints to keep. Any other is removed, so a node that was away catches up by itself.

mod file;
mod transfer;

use std::{
    collections::BTreeMap,
    fs::{self, File, OpenOptions},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tokio::{sync::watch, task::spawn_blocking, time::timeout};
use wikigate_host::{files::create_private_folder, lock};
use wikigate_pmi::Rank;
use wikigate_wire::{
    checkpoint::{CheckpointAccess, CheckpointId},
    is_same_secret,
};

pub(super) use self::{file::Restored, transfer::put};

/// How long a caller waits for the gateway's orders, which reach this node by another way.
const ORDERS_WITHIN: Duration = Duration::from_secs(10);
/// One user may hold so many times what stays free, which is three quarters of an empty store.
const MOST_TIMES_FREE: u64 = 3;

pub(crate) struct Store {
    folder: PathBuf,
    limit: u64,
    /// The node runs the jobs of several users.
    is_shared: bool,
    /// `None` until the gateway's first orders.
    kept: watch::Sender<Option<Vec<CheckpointAccess>>>,
    /// The bytes set aside for each checkpoint. It is held while folders are made and removed.
    used: Mutex<BTreeMap<CheckpointId, u64>>,
}

impl Store {
    /// Without a limit, checkpoints may take half of the file system.
    pub(super) fn open(state_dir: &Path, limit: Option<u64>, is_shared: bool) -> Result<Arc<Self>> {
        let folder = state_dir.join("checkpoints");
        create_private_folder(&folder)?;
        check_private(&folder)?;
        let used = measure(&folder).with_context(|| format!("cannot read {}", folder.display()))?;
        let disk = rustix::fs::statvfs(&folder)?;

        Ok(Arc::new(Self {
            folder,
            limit: limit.unwrap_or(disk.f_blocks.saturating_mul(disk.f_frsize) / 2),
            is_shared,
            kept: watch::Sender::default(),
            used: Mutex::new(used),
        }))
    }

    pub(super) fn keep_only(self: &Arc<Self>, kept: Vec<CheckpointAccess>) {
        let kept = Some(kept);
        if *self.kept.borrow() == kept {
            return;
        }

        self.kept.send_replace(kept);
        let store = self.clone();
        spawn_blocking(move || store.sweep(&mut lock(&store.used)));
    }

    /// Makes an empty part, and sets aside room for so many bytes.
    pub(super) async fn create(
        self: &Arc<Self>,
        id: CheckpointId,
        rank: Rank,
        bytes: u64,
    ) -> Result<File> {
        self.on_disk(move |store| {
            let mut used = lock(&store.used);
            store.reserve(&mut used, id, bytes)?;
            create_private_folder(&store.folder_of(id))?;

            let mut options = OpenOptions::new();
            options.write(true).create_new(true).mode(0o600);
            Ok(options.open(store.path_of(id, rank))?)
        })
        .await
    }

    /// Waits until the gateway has told this node to keep the checkpoint, under this very secret.
    async fn admit(&self, access: &CheckpointAccess) -> Result<()> {
        let is_same = |known: &CheckpointAccess| {
            known.id == access.id && is_same_secret(&known.secret, &access.secret)
        };

        let mut kept = self.kept.subscribe();
        let listed = kept.wait_for(|kept| kept.iter().flatten().any(is_same));
        let is_listed = timeout(ORDERS_WITHIN, listed).await.is_ok();
        ensure!(is_listed, "the gateway has not told it of this checkpoint");
        Ok(())
    }

    async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        spawn_blocking(move || work(&store)).await?
    }

    fn reserve(
        &self,
        used: &mut BTreeMap<CheckpointId, u64>,
        id: CheckpointId,
        bytes: u64,
    ) -> Result<()> {
        self.sweep(used);
        ensure!(self.is_kept(id), "the checkpoint has been given up");

        let total = used
            .values()
            .fold(bytes, |sum, each| sum.saturating_add(*each));
        ensure!(
            total <= self.limit,
            "the node would hold {total} bytes of checkpoints, and its agent's --checkpoint-limit is {}",
            self.limit
        );

        let free = self.limit - total;
        let own = self.used_by_owner_of(id, used).saturating_add(bytes);
        ensure!(
            !self.is_shared || own <= free.saturating_mul(MOST_TIMES_FREE),
            "the user would hold {own} bytes of checkpoints on the node and leave only {free} to \
             others: its agent's --checkpoint-limit is {}",
            self.limit
        );

        *used.entry(id).or_default() += bytes;
        Ok(())
    }

    fn used_by_owner_of(&self, id: CheckpointId, used: &BTreeMap<CheckpointId, u64>) -> u64 {
        let kept = self.kept.borrow();
        let kept = kept.as_deref().unwrap_or_default();
        let owner = kept
            .iter()
            .find(|access| access.id == id)
            .map(|access| &access.user);

        let owned = kept.iter().filter(|access| Some(&access.user) == owner);
        owned.filter_map(|access| used.get(&access.id)).sum()
    }

    fn sweep(&self, used: &mut BTreeMap<CheckpointId, u64>) {
        let unwanted: Vec<_> = used
            .keys()
            .copied()
            .filter(|&id| !self.is_kept(id))
            .collect();
        for id in unwanted {
            match fs::remove_dir_all(self.folder_of(id)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    tracing::warn!(%error, "checkpoint {id} is not removed yet");
                }
                _ => drop(used.remove(&id)),
            }
        }
    }

    fn is_kept(&self, id: CheckpointId) -> bool {
        let kept = self.kept.borrow();
        kept.as_ref()
            .is_none_or(|kept| kept.iter().any(|access| access.id == id))
    }

    /// Makes a part and its name outlast a loss of power.
    fn sync(&self, id: CheckpointId, file: &File) -> io::Result<()> {
        file.sync_all()?;
        File::open(self.folder_of(id))?.sync_all()?;
        File::open(&self.folder)?.sync_all()
    }

    fn path_of(&self, id: CheckpointId, rank: Rank) -> PathBuf {
        self.folder_of(id).join(rank.to_string())
    }

    fn folder_of(&self, id: CheckpointId) -> PathBuf {
        self.folder.join(id.to_string())
    }
}

/// The folder may be a link that an administrator has made. The agent removes what it finds there.
fn check_private(folder: &Path) -> Result<()> {
    let metadata = fs::metadata(folder)?;
    let is_own = metadata.uid() == rustix::process::geteuid().as_raw();

    ensure!(
        is_own && metadata.mode() & 0o077 == 0,
        "{} must be a folder for checkpoints alone, owned by the agent's user and with mode 700",
        folder.display()
    );
    Ok(())
}

/// What an earlier agent has left.
fn measure(folder: &Path) -> io::Result<BTreeMap<CheckpointId, u64>> {
    let mut used = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let id = entry.file_name().to_str().and_then(CheckpointId::of_folder);
        let Some(id) = id.filter(|_| entry.path().is_dir()) else {
            continue;
        };

        let sizes = fs::read_dir(entry.path())?.map(|part| Ok(part?.metadata()?.len()));
        used.insert(id, sizes.sum::<io::Result<u64>>()?);
    }
    Ok(used)
}

#[cfg(test)]
mod tests {
    use std::{
        io::Write,
        os::unix::fs::{PermissionsExt, symlink},
    };

    use super::*;

    fn access(number: u64) -> CheckpointAccess {
        CheckpointAccess {
            id: CheckpointId::new(7.into(), number),
            secret: "secret".into(),
            user: "ada".into(),
        }
    }

    #[test]
    fn a_link_to_a_folder_that_others_use_is_refused() {
        let state = tempfile::tempdir().unwrap();
        let scratch = tempfile::tempdir().unwrap();
        symlink(&scratch, state.path().join("checkpoints")).unwrap();

        for (mode, is_taken) in [(0o1777, false), (0o755, false), (0o700, true)] {
            fs::set_permissions(&scratch, PermissionsExt::from_mode(mode)).unwrap();
            assert_eq!(Store::open(state.path(), None, false).is_ok(), is_taken);
        }
    }

    #[tokio::test]
    async fn one_users_checkpoints_leave_room_for_anothers() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path(), Some(100), true).unwrap();
        let bobs = CheckpointAccess {
            user: "bob".into(),
            ..access(3)
        };
        store.keep_only(vec![access(1), access(2), bobs.clone()]);

        store.create(access(1).id, 0, 75).await.unwrap();
        let refusal = store.create(access(2).id, 0, 1).await.unwrap_err();
        assert!(
            refusal.to_string().contains("only 24 to others"),
            "{refusal}"
        );
        store.create(bobs.id, 0, 18).await.unwrap();
    }

    #[tokio::test]
    async fn the_limit_counts_an_earlier_agents_parts_until_the_gateway_gives_them_up() {
        let folder = tempfile::tempdir().unwrap();
        let earlier = Store::open(folder.path(), Some(10), false).unwrap();
        let mut part = earlier.create(access(1).id, 0, 6).await.unwrap();
        part.write_all(b"123456").unwrap();

        let store = Store::open(folder.path(), Some(10), false).unwrap();
        store.keep_only(vec![access(1), access(2)]);
        let refusal = store.create(access(2).id, 0, 5).await.unwrap_err();
        assert!(refusal.to_string().contains("hold 11 bytes"), "{refusal}");

        store.keep_only(vec![access(2)]);
        store.create(access(2).id, 0, 5).await.unwrap();
        assert!(!folder.path().join("checkpoints/7.1").exists());
        assert!(store.create(access(1).id, 0, 1).await.is_err());
    }
}

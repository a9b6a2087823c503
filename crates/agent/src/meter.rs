//! Measures this node.

use std::path::PathBuf;

use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};
use wikigate_wire::report::{Hardware, Report, Sequence};

use crate::{Error, Result};

pub(crate) struct Meter {
    disk_path: PathBuf,
}

impl Meter {
    /// Fails at once for a path that cannot be measured, and not at the first report.
    pub fn new(disk_path: PathBuf) -> Result<Self> {
        let meter = Self { disk_path };
        meter.disk_bytes()?;
        Ok(meter)
    }

    pub fn measure(&self, sequence: Sequence) -> Result<Report> {
        let wanted = RefreshKind::nothing()
            .with_cpu(CpuRefreshKind::nothing())
            .with_memory(MemoryRefreshKind::nothing().with_ram());
        let system = System::new_with_specifics(wanted)?;

        let hardware = Hardware {
            cpus: u32::try_from(system.cpus().len()).unwrap_or(u32::MAX),
            memory_mb: megabytes(system.total_memory()),
            disk_mb: megabytes(self.disk_bytes()?),
            arch: System::cpu_arch(),
            os: System::kernel_long_version()?,
        };

        Ok(Report {
            sequence,
            health_failure: None,
            hardware,
            load: System::load_average()?.one,
            free_memory_mb: megabytes(system.available_memory()),
        })
    }

    fn disk_bytes(&self) -> Result<u64> {
        let disk = rustix::fs::statvfs(&self.disk_path).map_err(|cause| Error::MeasureDisk {
            path: self.disk_path.clone(),
            cause: cause.into(),
        })?;

        Ok(disk.f_blocks.saturating_mul(disk.f_frsize))
    }
}

fn megabytes(bytes: u64) -> u32 {
    u32::try_from(bytes >> 20).unwrap_or(u32::MAX)
}

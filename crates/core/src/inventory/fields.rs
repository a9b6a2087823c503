//! The one table of a node's fields.
//!
//! To add a field, add a line to the table at the end of this file. The store, the history, JSON,
//! CSV and the OpenAPI document all follow the table. Only a file reader that knows the field, and
//! the Wiki records, need anything more.

use jiff::Timestamp;
use serde::de::MapAccess;

use super::{Base, FieldError, Flags, GresList, Label, Owner, State, Text, Value, Words};

/// What a field says about a node, which decides who sets it and where it is shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Whether the node is in service. A configuration file sets it only on a new node.
    Status,
    /// Who gave the reason, and when. Groups leave it out, so that it splits none of them.
    Stamp,
    /// What jobs hold.
    Use,
    /// What the machine is.
    Machine,
    /// Stored for the gateway's own rules, and shown nowhere.
    Internal,
}

macro_rules! node_fields {
    ($($(#[doc = $doc:literal])+ $role:ident $variant:ident $name:literal $field:ident: $type:ty,)+) => {
        /// All that is stored about a node but its name. Equal nodes share one.
        #[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
        pub struct Info {
            $($(#[doc = $doc])+ pub $field: $type,)+
        }

        /// A change to some of a node's fields. `None` leaves a field alone.
        #[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
        pub struct Edit {
            /// Brings the node to this state, by changing its base state and flags.
            pub state: Option<State>,
            $(pub $field: Option<$type>,)+
        }

        /// One of the fields of [`Info`].
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Field {
            $($variant,)+
        }

        impl Field {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            /// Its name in JSON, in CSV and in the store, so it is never changed.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)+ }
            }

            pub fn role(self) -> Role {
                match self { $(Self::$variant => Role::$role,)+ }
            }

            /// The comment that it has in the table.
            pub fn description(self) -> &'static str {
                match self { $(Self::$variant => concat!($($doc),+).trim(),)+ }
            }
        }

        impl Info {
            pub fn value(&self, field: Field) -> &dyn Value {
                match field { $(Field::$variant => &self.$field,)+ }
            }

            pub fn value_mut(&mut self, field: Field) -> &mut dyn Value {
                match field { $(Field::$variant => &mut self.$field,)+ }
            }

            pub fn copy_field(&mut self, field: Field, from: &Self) {
                match field { $(Field::$variant => self.$field.clone_from(&from.$field),)+ }
            }
        }

        impl Edit {
            /// The new value, if the edit sets this field.
            pub(super) fn value_mut(&mut self, field: Field) -> Option<&mut dyn Value> {
                match field { $(Field::$variant => Some(self.$field.as_mut()?),)+ }
            }

            /// Copies one field to a node, if the edit sets it.
            pub(super) fn apply_field(&self, field: Field, info: &mut Info) {
                match field {
                    $(Field::$variant => if let Some(value) = &self.$field {
                        info.$field.clone_from(value);
                    })+
                }
            }

            /// Sets a field from the cell of a table.
            pub fn read_cell(&mut self, field: Field, cell: &str) -> Result<(), FieldError> {
                match field {
                    $(Field::$variant => {
                        let value = <$type>::from_cell(cell).map_err(|error| error.in_field($name))?;
                        self.$field = value;
                    })+
                }
                Ok(())
            }

            /// Sets a field from the member of a JSON object. Null makes a field unknown where it
            /// can be, and otherwise leaves it alone.
            pub(super) fn read_member<'de, A: MapAccess<'de>>(
                &mut self,
                field: Field,
                object: &mut A,
            ) -> Result<(), A::Error> {
                match field {
                    $(Field::$variant => {
                        let value: Option<$type> = object.next_value()?;
                        self.$field = value.or_else(<$type>::unknown);
                    })+
                }
                Ok(())
            }
        }
    };
}

node_fields! {
    /// The state before the flags are taken into account.
    Status Base "base_state" base: Base,
    /// Slurm's state flags, in upper case.
    Status Flags "flags" flags: Flags,
    /// Why it is out of service.
    Status Reason "reason" reason: Option<Text>,
    /// The CPUs that jobs can be given.
    Machine Cpus "cpus" cpus: Option<u64>,
    /// The CPUs that jobs hold.
    Use CpusAllocated "cpus_allocated" cpus_allocated: Option<u64>,
    /// The memory that jobs can be given.
    Machine Memory "memory_mb" memory_mb: Option<u64>,
    /// The memory that jobs hold.
    Use MemoryAllocated "memory_allocated_mb" memory_allocated_mb: Option<u64>,
    /// The size of its scratch disk.
    Machine Disk "disk_mb" disk_mb: Option<u64>,
    /// Its architecture, such as x86_64.
    Machine Arch "arch" arch: Option<Label>,
    /// Its operating system.
    Machine Os "os" os: Option<Text>,
    /// The names by which a job can ask for it.
    Machine Features "features" features: Words,
    /// The partitions that it is in.
    Machine Partitions "partitions" partitions: Words,
    /// Its generic resources, such as GPUs.
    Machine Gres "gres" gres: GresList,
    /// The generic resources that jobs hold.
    Use GresAllocated "gres_allocated" gres_allocated: Option<GresList>,
    /// Who gave the reason.
    Stamp ReasonBy "reason_by" reason_by: Option<Label>,
    /// When the reason was given.
    Stamp ReasonAt "reason_at" reason_at: Option<Timestamp>,
    /// How many of its CPUs are one core.
    Internal ThreadsPerCore "threads_per_core" threads_per_core: Option<u64>,
    /// How many sockets its cores are on.
    Internal Sockets "sockets" sockets: Option<u64>,
    /// Those of its partitions that start no jobs, since they are down or inactive.
    Internal ClosedPartitions "closed_partitions" closed_partitions: Words,
    /// Who keeps its state true.
    Internal Owner "owner" owner: Owner,
    /// Whether its size follows its agent's reports, since no operator gave one.
    Internal SizedByAgent "sized_by_agent" sized_by_agent: bool,
}

impl Field {
    /// The fields that users see, in the order of an export.
    pub fn shown() -> impl Iterator<Item = Self> + Clone {
        let all = Self::ALL.iter().copied();
        all.filter(|field| field.role() != Role::Internal)
    }

    /// The field that users know by this name.
    pub fn shown_as(name: &str) -> Option<Self> {
        Self::shown().find(|field| field.name() == name)
    }
}

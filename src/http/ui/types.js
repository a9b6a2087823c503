// The parts of the API's replies that the page reads. openapi/openapi.json describes them in full.

/**
 * @typedef {Record<string, string>} Query
 * @typedef {{ name: string, role: "user" | "read" | "operate" | "admin" }} Caller
 *
 * @typedef {object} Status
 * @property {string} replica
 * @property {string} instance Differs between databases, whose revisions may be equal.
 * @property {number} revision
 * @property {string} [stamp] Differs between a revision and the one of its number in an older copy.
 * @property {string} [started_at] Release 0.2 gives neither this nor the stamp.
 * @property {boolean} [demo]
 * @property {number} nodes
 * @property {number} age_seconds
 * @property {string | null} stale
 * @property {Caller | null} caller
 *
 * @typedef {object} Context What one update of the page knows before it loads a view.
 * @property {Status} status Of the cluster that is shown.
 * @property {Cluster[]} clusters The other clusters that this gateway reads.
 * @property {boolean} signedIn
 * @property {boolean} mayOperate
 * @property {string} [user] The caller's name, if the caller is a user and not staff.
 *
 * @typedef {(context: Context) => Promise<() => void>} Loader
 *   Reads what a part of the page needs, and gives the function that draws it.
 */

/**
 * @typedef {"idle" | "running" | "busy" | "draining" | "drained" | "down" | "unknown" | "future"} State
 * @typedef {{ name: string, type: string | null, count: number }} Gres
 * @typedef {{ total: number, usable: number, allocated: number, free: number }} Amounts
 *
 * @typedef {object} Totals
 * @property {number} nodes
 * @property {Record<State, number>} states
 * @property {Amounts} cpus
 * @property {Amounts} memory_mb
 * @property {(Amounts & { type: string | null })[]} gpus
 *
 * @typedef {object} Unknown What a filter named and the inventory lacks.
 * @property {string | null} [unknown]
 * @property {string[]} [unknown_partitions]
 * @property {string[]} [unknown_features]
 *
 * @typedef {Totals & { name: string, down?: boolean }} Partition
 * @typedef {Unknown & { cluster: Totals, partitions: Partition[] }} Partitions
 *
 * @typedef {object} Description
 * @property {State} state
 * @property {string[]} flags
 * @property {string | null} reason
 * @property {string | null} reason_by
 * @property {string | null} reason_at
 * @property {number | null} cpus
 * @property {number | null} cpus_allocated
 * @property {number | null} memory_mb
 * @property {number | null} memory_allocated_mb
 * @property {number | null} disk_mb
 * @property {string | null} arch
 * @property {string | null} os
 * @property {string[]} features
 * @property {string[]} partitions
 * @property {Gres[]} gres
 * @property {Gres[] | null} gres_allocated
 *
 * @typedef {object} NodeDetails
 * @property {string} name
 * @property {number | null} load
 * @property {number | null} free_memory_mb
 * @property {string} updated_at
 *
 * @typedef {Description & NodeDetails} ClusterNode
 * @typedef {Description & { nodes: string, count: number }} Group
 * @typedef {Unknown & { total: number, groups: Group[] }} Groups
 * @typedef {{ name: string, nodes: string }} Switch
 * @typedef {{ changed: number, kept?: { count: number }[] }} Outcome
 */

/**
 * @typedef {"idle" | "hold" | "running" | "suspended" | "completed" | "removed"} JobState
 * @typedef {"succeeded" | "failed" | "timeout" | "cancelled" | "out_of_memory" | "node_failure"} JobOutcome
 *
 * @typedef {object} Job
 * @property {string} id
 * @property {string} name
 * @property {string} user
 * @property {string | null} account
 * @property {string | null} qos
 * @property {string} partition
 * @property {JobState} state
 * @property {string | null} reason
 * @property {string | null} comment
 * @property {number} tasks
 * @property {number} cpus
 * @property {number | null} memory_per_cpu_mb
 * @property {number | null} memory_per_node_mb
 * @property {string | null} features
 * @property {Gres[]} gres_per_node
 * @property {Gres[]} gres_per_task
 * @property {Gres[]} gres_per_job
 * @property {string | null} dependency
 * @property {string | null} nodes
 * @property {number | null} time_limit_minutes
 * @property {number | null} [time_limit_seconds]
 * @property {string} submitted_at
 * @property {string | null} started_at
 * @property {string | null} ended_at
 * @property {number | null} exit_code
 * @property {JobOutcome | null} [outcome]
 * @property {string | null} [held_by]
 * @property {number | null} [cpu_seconds]
 * @property {number | null} [peak_memory_mb]
 * @property {number} [restarts]
 * @property {{ number: number, saved_at: string, bytes: number } | null} [checkpoint]
 * @property {string | null} [checkpoint_failure]
 * @property {number} waiting_seconds
 * @property {number | null} elapsed_seconds
 *
 * @typedef {Unknown & { total: number, more_records?: boolean, jobs: Job[] }} Jobs
 *
 * @typedef {object} Attempt
 * @property {number} number
 * @property {string | null} nodes
 * @property {string | null} started_at
 * @property {string | null} ended_at
 * @property {JobOutcome | null} outcome
 * @property {boolean} requeued
 * @property {number | null} cpu_seconds
 *
 * @typedef {Job & { attempts?: Attempt[] | null, commands?: string[] }} JobDetail
 *
 * @typedef {object} ReportRow
 * @property {string} name
 * @property {number} attempts
 * @property {number} cpu_hours
 * @property {number} gpu_hours
 * @property {number | null} used_cpu_hours
 *
 * @typedef {{ since: string, until: string, rows: ReportRow[] }} Report
 *
 * @typedef {object} Share What the jobs of one user, account or QOS hold.
 * @property {string} name
 * @property {number} running
 * @property {number} pending
 * @property {number} cpus
 * @property {number} memory_mb
 * @property {number} gpus
 *
 * @typedef {object} Usage
 * @property {Share[]} users
 * @property {Share[]} accounts
 * @property {Share[]} qos
 * @property {{ reason: string, description?: string, jobs: number }[]} pending
 *
 * @typedef {object} Reservation
 * @property {string} name
 * @property {string | null} nodes
 * @property {string} starts_at
 * @property {string} ends_at
 * @property {string[]} users
 * @property {string[]} accounts
 *
 * @typedef {{ name: string, total: number, used: number, free: number }} License
 */

/**
 * @typedef {{ kind: string, fields: Record<string, { from: unknown, to: unknown }> }} Change
 *
 * @typedef {object} Entry
 * @property {number} id
 * @property {string} at
 * @property {string} actor
 * @property {string} action
 * @property {string | null} reason
 * @property {string | null} job
 * @property {string | null} error
 * @property {string | null} nodes
 * @property {Change[]} changes
 *
 * @typedef {{ entries: Entry[], next: number | null }} HistoryPage
 *
 * @typedef {{ total: number, allocated: number }} Allocation
 *
 * @typedef {object} Sample
 * @property {string} at
 * @property {string | null} [read_at]
 * @property {{ at: string, measure: string, value: number }[]} [extremes]
 * @property {number} draining
 * @property {number} drained
 * @property {number} down
 * @property {Allocation} cpus
 * @property {Allocation} memory_mb
 * @property {Allocation} gpus
 *
 * @typedef {{ from: string, to: string, interval_seconds: number, samples: Sample[] }} Trend
 *
 * @typedef {object} Cluster
 * @property {string} name
 * @property {string} url
 * @property {string | null} away Why its gateway cannot be read.
 * @property {string | null} stale
 * @property {string | null} seen_at
 * @property {Totals | null} totals
 */

export {};

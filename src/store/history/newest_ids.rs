//! The statement that finds the newest entries under any of several node keys.
//!
//! $1 is the keys between commas, $2 and $3 are the lowest and highest id, and $4 is how many ids
//! are wanted. One key may have millions of ids, so no key is read further than the page needs:
//!
//! - `heads` is the newest id of each key.
//! - `floor` is an id above which there are enough, either among the heads or under one of the
//!   three keys that were used last.
//! - Each key is then read down to the floor, and for no more than $4 ids.

use crate::store::Dialect;

pub(super) fn statement(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Sqlite => SQLITE,
        Dialect::Postgres => POSTGRES,
    }
}

/// SQLite has no `LATERAL`, so each key's ids pass through a JSON array.
const SQLITE: &str = "
    WITH heads AS MATERIALIZED (
        SELECT value AS wanted, (
            SELECT max(id) FROM history_nodes WHERE node_key = value AND id BETWEEN $2 AND $3
        ) AS id
        FROM json_each('[' || $1 || ']')
    ), floor AS MATERIALIZED (
        SELECT max(
            COALESCE((SELECT DISTINCT id FROM heads ORDER BY id DESC LIMIT 1 OFFSET $4 - 1), $2),
            COALESCE((
                SELECT max((
                    SELECT id FROM history_nodes WHERE node_key = wanted AND id BETWEEN $2 AND $3
                    ORDER BY id DESC LIMIT 1 OFFSET $4 - 1
                ))
                FROM (SELECT wanted FROM heads ORDER BY id DESC LIMIT 3)
            ), $2)
        ) AS id
    )
    SELECT DISTINCT found.value FROM floor CROSS JOIN heads CROSS JOIN json_each((
        SELECT json_group_array(id) FROM (
            SELECT id FROM history_nodes WHERE node_key = wanted AND id BETWEEN floor.id AND $3
            ORDER BY id DESC LIMIT $4
        )
    )) AS found
    WHERE heads.id >= floor.id ORDER BY found.value DESC LIMIT $4";

const POSTGRES: &str = "
    WITH heads AS MATERIALIZED (
        SELECT wanted, newest.id FROM unnest(string_to_array($1, ',')::bigint[]) AS wanted,
        LATERAL (
            SELECT id FROM history_nodes WHERE node_key = wanted AND id BETWEEN $2 AND $3
            ORDER BY id DESC LIMIT 1
        ) AS newest
    ), floor AS MATERIALIZED (
        SELECT GREATEST(
            $2,
            (SELECT DISTINCT id FROM heads ORDER BY id DESC OFFSET $4 - 1 LIMIT 1),
            (
                SELECT max(deep.id)
                FROM (SELECT wanted FROM heads ORDER BY id DESC LIMIT 3) AS busy,
                LATERAL (
                    SELECT id FROM history_nodes WHERE node_key = wanted AND id BETWEEN $2 AND $3
                    ORDER BY id DESC OFFSET $4 - 1 LIMIT 1
                ) AS deep
            )
        ) AS id
    )
    SELECT DISTINCT found.id FROM heads JOIN floor ON heads.id >= floor.id,
    LATERAL (
        SELECT id FROM history_nodes WHERE node_key = wanted AND id BETWEEN floor.id AND $3
        ORDER BY id DESC LIMIT $4
    ) AS found
    ORDER BY found.id DESC LIMIT $4";

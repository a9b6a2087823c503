// Loads the map's nodes, with the fields that its rows and colours need.

import { navigate, parameter } from "./address.js";
import { Refusal, get } from "./api.js";
import { find, findAs, render, setOptions } from "./dom.js";
import { BY_STATE, COLOURINGS, legend, shareOf } from "./map-colours.js";
import { blocksByPartition, blocksByRack, blocksBySwitch } from "./map-layout.js";
import { showMap, startMap } from "./map.js";

/** @import { Block } from "./map-layout.js" */
/** @import { ClusterNode, Query, Switch } from "./types.js" */

/** @type {[string, string][]} */
const ORDERS = [
  ["name", "Name"],
  ["highest", "Highest first"],
  ["lowest", "Lowest first"],
];

export const MAP_PARAMETERS = {
  rows: ["switch", "rack", "partition"],
  colour: [...COLOURINGS.keys()],
  order: ORDERS.map(([value]) => value),
};

const rowsSelect = findAs("#map-rows", HTMLSelectElement);
const colourSelect = findAs("#map-colour", HTMLSelectElement);
const orderSelect = findAs("#map-order", HTMLSelectElement);

export function startMapPanel() {
  rowsSelect.addEventListener("change", () => navigate({ rows: rowsSelect.value }));
  colourSelect.addEventListener("change", () => navigate({ colour: colourSelect.value }));
  orderSelect.addEventListener("change", () => navigate({ order: orderSelect.value }));
  startMap();
}

/** @param {Query} filters */
export async function loadMap(filters) {
  const colour = COLOURINGS.has(parameter("colour")) ? parameter("colour") : "state";
  const colouring = COLOURINGS.get(colour) ?? BY_STATE;
  const wantedRows = parameter("rows");
  const fields = wantedRows === "partition" ? `${colouring.fields},partitions` : colouring.fields;

  /** @type {[{ nodes: ClusterNode[] }, { switches: Switch[] }]} */
  const [{ nodes }, { switches }] = await Promise.all([
    get("nodes", { ...filters, fields }),
    loadTopology(),
  ]);

  /** @type {[string, string][]} */
  const rowChoices = [
    ["rack", "Rack, from names"],
    ["partition", "Partition"],
  ];
  if (switches.length > 0) rowChoices.unshift(["switch", "Switch"]);

  const isOffered = rowChoices.some(([value]) => value === wantedRows);
  const rows = isOffered ? wantedRows : (rowChoices[0]?.[0] ?? "rack");
  const order = MAP_PARAMETERS.order.includes(parameter("order")) ? parameter("order") : "name";

  const blocks = toBlocks(rows, nodes, switches);
  const { measure } = colouring;
  if (measure) blocks.forEach((block) => (block.share = shareOf(block.nodes, measure)));
  if (order !== "name") sortByShare(blocks, order === "highest" ? -1 : 1);

  return () => {
    setOptions(rowsSelect, rowChoices, rows);
    setOptions(
      colourSelect,
      [...COLOURINGS].map(([value, { title }]) => [value, title]),
      colour,
    );
    setOptions(orderSelect, ORDERS, order);
    find("label:has(#map-order)").hidden = !colouring.measure;
    render(find("#map-scale"), colour, () => legend(colouring));
    showMap(blocks, colouring);
  };
}

/** @returns {Promise<{ switches: Switch[] }>} */
async function loadTopology() {
  try {
    return await get("topology");
  } catch (error) {
    // Another cluster's gateway may be of a release that lacks this route.
    if (error instanceof Refusal && error.status === 404) return { switches: [] };
    throw error;
  }
}

/**
 * @param {string} rows
 * @param {ClusterNode[]} nodes
 * @param {Switch[]} switches
 */
function toBlocks(rows, nodes, switches) {
  if (rows === "switch") return blocksBySwitch(nodes, switches);
  if (rows === "partition") return blocksByPartition(nodes);
  return blocksByRack(nodes);
}

/**
 * Blocks without a share come last.
 * @param {Block[]} blocks
 * @param {1 | -1} direction
 */
function sortByShare(blocks, direction) {
  const key = (/** @type {Block} */ { share }) =>
    typeof share === "number" ? direction * share : Number.MAX_VALUE;
  blocks.sort((a, b) => key(a) - key(b));
}
